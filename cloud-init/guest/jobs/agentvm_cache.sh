#!/bin/bash
# Packs and unpacks what a set-up downloads. Runs as the job, in its home. The first argument names a function.
set -euo pipefail
export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/docker.sock
restored=$XDG_RUNTIME_DIR/agentvm-restored-images

# Only package managers' stores of downloads. Their settings, which may hold a token, are elsewhere.
stores=()
for store in .npm/_cacache .cache/{yarn,pnpm,node/corepack,node-gyp} .local/share/pnpm/store .yarn/berry/cache \
    .bun/install/cache .cache/{deno,ms-playwright,Cypress,puppeteer,electron} \
    .cache/{pip,uv,pypoetry/artifacts,pypoetry/cache} .local/share/uv/python \
    .cargo/registry/{index,cache} .cargo/git/db go/pkg/mod/cache/download \
    .m2/{repository,wrapper} .gradle/{caches/modules-2,wrapper} .cache/composer .nuget/packages .bundle/cache; do
    [[ ! -d $store ]] || stores+=("$store")
done

list_images() { docker image ls --digests --filter dangling=false --format '{{.Repository}}:{{.Tag}} {{.ID}} {{.Digest}}'; }

# Prints the tags of the images that came from a registry. One that was built here may hold a secret, or old code.
pulled_images() {
    local tag id digest
    pgrep --uid "$UID" --exact dockerd >/dev/null || return 0
    list_images | while read -r tag id digest; do
        [[ $tag != *:'<none>' ]] || continue
        if [[ $digest == sha256:* ]] || grep -qsF "$tag $id " "$restored"; then echo "$tag $id"; fi
    done | sort -u
}

# Prints a line for the packages and one for the images. Each is empty if there are none.
fingerprints() {
    local images
    if ((${#stores[@]})); then find "${stores[@]}" ! -type d | sort | sha256sum; else echo; fi
    images=$(pulled_images)
    echo "${images//$'\n'/ }"
}

pack_packages() { tar --create -- "${stores[@]}"; }
unpack_packages() { tar --extract --skip-old-files; }

pack_images() { pulled_images | cut -d ' ' -f 1 | xargs docker image save --; }
unpack_images() {
    docker image load --quiet
    list_images >"$restored"
}

"$1"
