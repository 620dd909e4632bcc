"""A git server over SSH, which lets anybody in."""

import shlex
import subprocess
import threading

import paramiko


class _Anybody(paramiko.ServerInterface):
    def __init__(self):
        self.asked = threading.Event()

    def check_auth_none(self, username):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        self.asked.set()
        return shlex.split(command.decode())[0] == "git-upload-pack"


def serving(repository):
    """A handler for `Internet.accept`. It lists the repository's refs, whichever repository is asked for."""
    key = paramiko.ECDSAKey.generate()

    def handle(connection):
        with paramiko.Transport(connection) as transport:
            transport.add_server_key(key)
            transport.start_server(server=(server := _Anybody()))
            with transport.accept(60) as channel:
                server.asked.wait(60)
                channel.sendall(subprocess.check_output(["git", "upload-pack", "--advertise-refs", repository]))
                channel.recv(4)
                channel.send_exit_status(0)
            transport.join(10)

    return handle


def repository(directory):
    """A bare one that a plain web server can serve. Returns its one commit."""

    def git(*arguments):
        identity = ["-c", "user.name=agentvm", "-c", "user.email=agentvm@example.org"]
        return subprocess.check_output(["git", *identity, "-C", directory, *arguments], input="", text=True).strip()

    directory.mkdir(parents=True)
    git("init", "--quiet", "--bare", "--initial-branch=main")
    git("update-ref", "refs/heads/main", commit := git("commit-tree", "-m", "first", git("mktree")))
    git("update-server-info")
    return commit
