"""Deciding which Proxmox certificate to trust. The API token goes only to a node with an accepted certificate."""

from contextlib import suppress
from pathlib import Path

from cryptography.x509 import Certificate

from agentvm import files
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.hosts.proxmox.host import ProxmoxHost
from agentvm.hosts.proxmox.trust import ca, destinations, keychain, tls
from agentvm.operations import consent
from agentvm.project import StackFiles
from agentvm.spec import ProxmoxHostSpec
from agentvm.text import printable

_WHERE_TO_LOOK = "`pvenode cert info` on the node shows it, for pveproxy-ssl.pem if there is one, else for pve-ssl.pem"


def trust(stack: StackFiles, fingerprint: str | None, ca_file: Path | None) -> None:
    """Save the cluster's current CA as trusted, and record that the API token may go to the stack's endpoint."""
    host = stack.load().host
    if not isinstance(host, ProxmoxHostSpec):
        raise InputError(f"{stack.name} is on the local host, which has no certificate", "name a Proxmox stack")
    if fingerprint and ca_file:
        raise InputError("a fingerprint and --ca-file each say whom to trust", "give one of them")
    endpoint, pin = host.endpoint, tls.pinned_ca(stack)
    old_ca = new_ca = token = None
    with suppress(InputError):  # If the saved CA file is missing or damaged, go on: it is replaced below.
        old_ca = ca.read(pin)
    print(f"The pinned CA: {_describe_ca(old_ca)}")

    with suppress(AgentvmError):  # A missing token is no error yet: with --ca-file, no request needs one.
        token = ProxmoxHost(stack, host).find_token()
    destination = destinations.Destination.from_pin(endpoint, pin)
    bound = destinations.bound_destination(stack)
    records = [known for known in ([bound] if bound else [], destinations.allowed_for(token) if token else []) if known]
    # The project's CA file may have come from a `git pull`. Trust it only if this computer's records show the same CA.
    pin_is_known = all(any(map(destination.has_the_ca_of, known)) for known in records)
    if earlier := [known[-1] for known in records if destination not in known]:
        print(f"So far, the token has gone to {earlier[-1]}.")

    certificate = ca.server_certificate(endpoint)
    if not (pin_is_known or ca_file):
        require_acceptance(endpoint, certificate, fingerprint, "as `agentvm trust FINGERPRINT`")
        fingerprint = ca.fingerprint(certificate)
    if ca_file:
        ca.verify(endpoint, new_ca := ca.read(ca_file))
    elif old_ca and (certificate == old_ca or ca.has_signed(old_ca, certificate)):
        ca.verify(endpoint, new_ca := old_ca)  # The CA is unchanged, but the host name or dates may be wrong.
    elif pin.exists() or not ca.system_trusts(endpoint):
        require_acceptance(endpoint, certificate, fingerprint, "as `agentvm trust FINGERPRINT`")
        if not ca.system_trusts(endpoint):
            new_ca = ca.fetch(endpoint, ProxmoxHost(stack, host).find_token(), certificate)

    # Only one CA in the file was checked. So rewrite a file that is new to this computer, to drop any other CAs in it.
    if new_ca == old_ca and bool(new_ca) == pin.exists() and (pin_is_known or not new_ca):
        unchanged = f"{endpoint} is trusted already, so nothing was changed."
        print(f"The token may go to {destination}." if earlier else unchanged)
    elif new_ca:
        files.write(pin, ca.pem(new_ca))
        print(f"The new CA: {_describe_ca(new_ca)}\nWrote {pin}. Commit it, for your other computers.")
    else:
        pin.unlink()
        print(f"The system's roots vouch for {endpoint} now. Removed {pin}.")
    destinations.move(stack, endpoint, token)
    if old_ca and new_ca != old_ca and (removal := keychain.removal_command(old_ca)):
        print(f"This Mac's keychain still has the old CA. To remove it: {removal}")
    keychain.add_ca(endpoint, pin)


def require_acceptance(endpoint: str, certificate: Certificate, fingerprint: str | None, usage: str) -> None:
    """Raise unless the user accepts the certificate. `usage` is the error's advice on how to give a fingerprint."""
    check_fingerprint(endpoint, certificate, fingerprint)
    ca.verify(endpoint, certificate)
    if not fingerprint:
        # Omit the certificate's subject: an impostor could put the real node's fingerprint in it to fool the user.
        print(printable(f"{endpoint} shows a certificate with the fingerprint\n  {ca.fingerprint(certificate)}"))
        print(f"{_WHERE_TO_LOOK}.")
        if not consent.confirm("Is that the same fingerprint?"):
            raise InputError(
                "the certificate was not accepted, so the token was not sent",
                f"compare the fingerprint and pass it {usage}, or pass the cluster's CA with --ca-file",
            )


def check_fingerprint(endpoint: str, certificate: Certificate, fingerprint: str | None) -> None:
    """Raise if the user gave a fingerprint and the certificate has a different one."""
    if fingerprint and not ca.has_fingerprint(certificate, fingerprint):
        raise FailedError(
            f"{endpoint} shows a certificate with another fingerprint, {ca.fingerprint(certificate)}",
            f"give the node's own, not its CA's: {_WHERE_TO_LOOK}",
        )


def _describe_ca(authority: Certificate | None) -> str:
    return f"SHA-256 {ca.fingerprint(authority)}" if authority else "none"
