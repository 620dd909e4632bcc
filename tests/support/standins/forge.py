"""A git server over SSH. It lets anybody in, until it is given deploy keys to go by."""

import shlex
import subprocess
import threading
from contextlib import suppress

import paramiko


class _Visit(paramiko.ServerInterface):
    def __init__(self, deploy_keys):
        self.deploy_keys, self.asked, self.granted, self.path = deploy_keys, threading.Event(), None, None

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_none(self, username):
        return paramiko.AUTH_SUCCESSFUL if self.deploy_keys is None else paramiko.AUTH_FAILED

    def check_auth_publickey(self, username, key):
        self.granted = self.deploy_keys.get(f"{key.get_name()} {key.get_base64()}")
        return paramiko.AUTH_SUCCESSFUL if self.granted else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        program, path = shlex.split(command.decode())
        self.path = path.strip("/").removesuffix(".git")
        self.asked.set()
        return program == "git-upload-pack"


class Forge:
    """A handler for `Internet.accept`. It serves one repository, under whichever path is asked for."""

    def __init__(self, repository):
        self.repository, self.key = repository, paramiko.ECDSAKey.generate()
        self.deploy_keys = None  # Or each public key, with the one path that it opens.

    @property
    def host_key(self):
        return f"{self.key.get_name()} {self.key.get_base64()}"

    def __call__(self, connection):
        # ssh-keyscan hangs up half way.
        with suppress(EOFError, paramiko.SSHException), paramiko.Transport(connection) as transport:
            transport.add_server_key(self.key)
            transport.start_server(server=(visit := _Visit(self.deploy_keys)))
            if channel := transport.accept(60):
                with channel:
                    visit.asked.wait(60)
                    if visit.deploy_keys is None or visit.granted == visit.path:
                        channel.send_exit_status(self._upload(channel))
                    else:
                        channel.sendall_stderr(b"ERROR: Repository not found.\n")
                        channel.send_exit_status(1)
                    # The reply to the command may still be on its way, and closing would overtake it.
                    channel.shutdown_write()
                    while channel.recv(1 << 16):
                        pass
                transport.join(10)

    def _upload(self, channel):
        command = ["git", "upload-pack", self.repository]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as git:

            def feed():
                with suppress(OSError, ValueError), git.stdin:
                    while chunk := channel.recv(1 << 16):
                        git.stdin.write(chunk)

            threading.Thread(target=feed, daemon=True).start()
            while chunk := git.stdout.read(1 << 16):
                channel.sendall(chunk)
        return git.returncode


def serving(repository):
    return Forge(repository)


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
