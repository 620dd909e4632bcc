"""After any sequence of git operations, every marker word that survives in the guest is fetched or reported."""

import os
import random
import re

import pytest

from tests.support.git_shell import AS_TEXT, sh

SEEDS = range(int(os.environ.get("AGENTVM_SEQUENCES", 8)))  # Read at import, since tests run without AGENTVM_*.
STEPS = 14

# An operation may fail, as a user's command may. $W is a new marker word each time.
OPERATIONS = [
    "echo $W > one",
    "echo $W > $W",
    "echo $W > $W.log",
    "echo $W >> one; git commit -qam $W",
    "echo $W > $W; git add $W; git commit -qm added",
    "echo $W > one; git add one; git show @:one > one",
    "echo $W > one; git commit -qa --amend -m amended",
    "git reset -q --hard HEAD~",
    "git reset -q --soft HEAD~",
    "git checkout -q --detach",
    "git checkout -q main",
    "git checkout -q -",
    "git checkout -qb $W HEAD~",
    "git checkout -q --orphan $W",
    "git branch -qD $(git branch --format='%(refname:short)' | tail -1)",
    "git stash -qu",
    "git stash -qa",
    "git stash pop -q",
    "git stash drop -q",
    "git rebase -q --autostash main",
    "git merge -q --autostash --no-edit @{-1}",
    "git cherry-pick @{1}",
    "git bisect start @ @~2",
    "git tag -am $W tag$RANDOM",
    "git tag light$RANDOM",
    "git notes add -fm $W",
    "git update-ref refs/kept/$RANDOM @",
    "git update-index --assume-unchanged one",
    "git update-index --skip-worktree one",
    "git sparse-checkout set nowhere",
    "git worktree add -q --detach ../tree$RANDOM && cd $(ls -dt ../tree* | head -1)",
    "git worktree add -q inside$RANDOM",
    "mv $(ls -d ../tree* | head -1) ../moved$RANDOM",
    "rm -r $(ls -d ../tree* | head -1)",
    "git worktree prune",
    "git init -q inner && cd inner",
    "git -c protocol.file.allow=always submodule add -q ~/work/app sub && git commit -qm sub && cd sub",
    "git submodule deinit -qf --all",
    "cd ~/work/app",
    "git clone -q . ~/copy && cd ~/copy",
    "git remote add origin https://forge.example/app",
    "git reflog expire --expire=now --all",
    "git gc -q",
    ": > $(git rev-parse --git-path refs/heads/main)",
    "echo one >> $(git rev-parse --git-path info/exclude); git rm -q --cached one",
]

# An independent oracle: it reads every file, and asks git for every object that each repository reaches.
REACHABLE = r"""
find . -name .git -prune -o -type f -exec cat {} +
find . -name objects -prune | while read -r objects; do
    git() { command git --git-dir "$objects/.." --work-tree "$objects/.." -c core.sparseCheckout=false "$@"; }
    named=$(cat "$objects"/../{,worktrees/*/}{*HEAD,*AUTOSTASH,*/autostash,logs/HEAD} | grep -oE '[0-9a-f]{40}')
    for start in "--all" "--reflog" "--indexed-objects" "--glob=refs/*" $named; do
        git rev-list --objects --no-object-names --ignore-missing $start
    done | sort -u | git cat-file --batch
done
"""


def words(text):
    return set(re.findall(r"WORD\d+x", text))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_word_is_fetched_or_named(pushed, seed):
    chance = random.Random(seed)
    steps = [f"W=WORD{number}x; {step}" for number, step in enumerate(chance.choices(OPERATIONS, k=STEPS))]
    # A branch's name is not work, so it gets a spelling that does not count as a marker word.
    script = "\n".join(re.sub(r"(-qb|--orphan) \$W", r"\1 ${W#W}", step) for step in steps)
    pushed.there(f"set +e; RANDOM={seed}; export GIT_EDITOR=true; mkdir -p .git/info; exec 2>/dev/null\n{script}\ntrue")
    there = words(sh(pushed.home, f"set +e; ({REACHABLE}) 2>/dev/null | {AS_TEXT}"))

    pulled = set()
    if chance.random() < 0.7 and pushed.tries_to_pull():
        pulled = words(pushed.pulled_text())
    assert there <= pulled or pushed.unfetched(), script

    salvaged = words(pushed.salvaged_text()) if pushed.unfetched() else set()
    assert there <= pulled | salvaged, script
    assert pushed.unfetched() == [], script
