#!/bin/bash
# Turns a base image into the template. Runs once, as root in the builder.
set -euo pipefail
umask 022
cd "$(dirname "$0")"
export DEBIAN_FRONTEND=noninteractive

step() {
    echo "== $1"
    "$@"
}

wait_for_first_boot() {
    # A stock image is still growing its disk and writing apt's sources. Warnings give status 2.
    if [[ $(systemctl is-enabled cloud-final.service) != masked ]]; then
        cloud-init status --wait || [[ $? == 2 ]]
    fi
}

quieten() {
    local units
    mapfile -t units < <(grep -v '^#' masked-units)
    # Before any package is installed, so that none of these gets started.
    systemctl mask --quiet --force --no-reload "${units[@]}"
    # It would offer SSH over vsock and a local socket too.
    mkdir -p /etc/systemd/system-generators
    ln -sf /dev/null /etc/systemd/system-generators/systemd-ssh-generator
    rm -f /etc/resolv.conf
    install -m 0644 resolv.conf /etc/resolv.conf
}

install_packages() {
    local distribution missing
    distribution=$(sed -n 's/^ID=//p' /etc/os-release)
    if [[ ! -f packages/$distribution ]]; then
        echo "the image is $distribution, and has to be Debian or Ubuntu" >&2
        return 1
    fi
    # dpkg's own format, not the shell's.
    # shellcheck disable=SC2016
    mapfile -t missing < <(comm -23 \
        <(grep -hv '^#' packages/{common,"$distribution",stack} | sort -u) \
        <(dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Provides}\n' |
            sed -n 's/^installed //p' | tr -s ' ,' '\n' | sort -u))
    if ((${#missing[@]})); then
        local apt=(apt-get --yes -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3 -o Dpkg::Options::=--force-confold)
        "${apt[@]}" update --error-on=any
        "${apt[@]}" upgrade --with-new-pkgs
        "${apt[@]}" install --no-install-recommends -- "${missing[@]}"
    fi
    # Guests have port 443 and not 80.
    find /etc/apt -type f \( -name '*.list' -o -name '*.sources' \) -exec \
        sed -Ei 's#http://((deb|security)\.debian\.org|(archive|security)\.ubuntu\.com)#https://\1#' {} +
}

fetch() {
    local url=$1 algorithm=$2 digest=$3 file=$4
    curl --fail --silent --show-error --location --retry 3 --output "$file" "$url"
    "${algorithm}sum" --check <<<"$digest  $file"
}

has_node() {
    [[ $(/usr/local/bin/node --version 2>&1) == "v$1" && -x /usr/local/bin/npm && -x /usr/local/bin/npx ]]
}

# Into /usr/local, which comes before the distribution's own on every PATH, and is where `npm --global` installs.
install_node() {
    [[ -s node ]] || return 0
    local version url algorithm digest archive=/var/tmp/node.tgz
    read -r version url algorithm digest <node
    has_node "$version" && return
    fetch "$url" "$algorithm" "$digest" "$archive"
    # The image may have another release there, and an npm made of two does not run.
    rm -rf /usr/local/lib/node_modules/{npm,corepack} /usr/local/include/node
    tar --extract --file "$archive" --directory /usr/local --strip-components 1 --no-same-owner --no-same-permissions
    rm "$archive"
    has_node "$version" || {
        /usr/local/bin/node --version
        echo "that is not Node $version with npm and npx" >&2
        return 1
    }
}

# Whether a tool or an agent runs, and names this version.
has_tool() {
    local said
    case $1 in
        go) said=$(/usr/local/bin/go version 2>&1) ;;
        maven) said=$(/usr/local/bin/mvn --batch-mode --version 2>&1) ;;
        rust) said=$(/usr/local/bin/rustc --version 2>&1) ;;
        # Even for this, an agent may write to its home.
        *) said=$(HOME=/var/tmp/agentvm-home "/usr/local/bin/$1" --version 2>&1) ;;
    esac || return 1
    [[ "$said " =~ (^|[^0-9.])"$2"[[:space:]] ]]
}

install_tools() {
    local name version url algorithm digest archive=/var/tmp/tool
    while read -r -u 3 name version url algorithm digest; do
        has_tool "$name" "$version" && continue
        fetch "$url" "$algorithm" "$digest" "$archive"
        bash unpack-tool.sh "$name" "$archive"
        rm "$archive"
        has_tool "$name" "$version" || {
            echo "$url did not give a $name $version that runs" >&2
            return 1
        }
    done 3<tools
}

install_agents() {
    local name program version url algorithm digest archive=/var/tmp/agent.tgz
    while read -r -u 3 name program version url algorithm digest; do
        has_tool "$name" "$version" && continue
        fetch "$url" "$algorithm" "$digest" "$archive"
        bash unpack-agent.sh "$name" "$program" "$archive"
        rm "$archive"
        has_tool "$name" "$version" || {
            "/usr/local/bin/$name" --version
            echo "that is not $name $version" >&2
            return 1
        }
    done 3<agents
    rm -rf /var/tmp/agentvm-home
}

install_files() {
    cp --recursive --no-target-directory root /
    /usr/bin/rootlesskit --version
    /usr/bin/python3 -I -c 'import yaml'
    systemctl enable --no-reload agentvm-seed.service systemd-networkd.service
}

set_path() {
    # This is the one file of root's that bash reads for an SSH command. It returns early if there is no prompt.
    sed -i '1i . /etc/profile.d/agentvm-tools.sh' /etc/bash.bashrc
    # The stock profile puts dev's own programs first. agentvm-tools.sh says why they go last.
    # shellcheck disable=SC2016
    sed -Ei 's|PATH="(\$HOME[^:]*):\$PATH"|PATH="$PATH:\1"|' /etc/skel/.profile
}

add_dev() {
    useradd --create-home --uid 1000 --user-group --shell /bin/bash dev
    install --directory --owner dev --group dev /home/dev/work
    systemctl --global enable docker.socket docker-containers.service
    # PAM reads this for every SSH command, where a shell's profile is read only at a login.
    printf '%s\n' DOCKER_HOST=unix:///run/user/1000/docker.sock LANG=C.UTF-8 >>/etc/environment
}

run_setup() {
    [[ -s setup ]] || return 0
    # /run allows no programs.
    install -m 0700 setup /var/tmp/setup
    if [[ $(head -c 2 setup) == '#!' ]]; then
        (cd /root && /var/tmp/setup)
    else
        (cd /root && bash -e /var/tmp/setup)
    fi
    rm /var/tmp/setup
}

# Otherwise node-gyp downloads Node's headers from nodejs.org. This follows the setup, which may install another npm.
name_node_headers() {
    local prefix=/usr variable=npm_config_nodedir npm=/usr/local/lib/node_modules/npm
    [[ ! -d /usr/local/include/node ]] || prefix=/usr/local
    # From version 11, npm warns of the older variable at every command. Only a recent node-gyp reads the newer one.
    if grep -qsE '^  "version": "(1[1-9]|[2-9][0-9])\.' "$npm/package.json" &&
        grep -qs npm_package_config_node_gyp_ "$npm/node_modules/node-gyp/lib/node-gyp.js"; then
        variable=npm_package_config_node_gyp_nodedir
    fi
    install -D -m 0644 /dev/stdin /usr/local/etc/agentvm-node-headers.sh <<<"export $variable=\${$variable:-$prefix}"
}

# Leave nothing that tells one clone from another, and nothing that lets this stack into another's.
seal() {
    apt-get clean
    rm -rf /var/lib/cloud/* /var/log/cloud-init* /var/log/journal/* /root/.claude* /home/agentvm/.ssh /root/.ssh
    rm -f /etc/ssh/ssh_host_* /var/lib/systemd/random-seed /var/lib/dbus/machine-id
    rm -f /etc/netplan/50-cloud-init.yaml /etc/systemd/network/10-cloud-init-* /etc/network/interfaces.d/50-cloud-init*
    # agentvm-seed.service takes its place. Even its generator costs a boot time.
    touch /etc/cloud/cloud-init.disabled
    ln -sf /dev/null /etc/systemd/system-generators/cloud-init-generator
    sed -i '/\bbuilder\b/d' /etc/hosts
    # On a first boot the file is mounted over until systemd has committed it.
    umount /etc/machine-id 2>/dev/null || true
    truncate --size 0 /etc/machine-id /etc/resolv.conf
    sync
}

step wait_for_first_boot
step quieten
step install_packages
step install_node
step install_tools
step install_agents
step install_files
step set_path
step add_dev
step run_setup
step name_node_headers
step seal
