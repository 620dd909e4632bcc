"""The dialogue of `trust`. As at first contact, the token goes only to a certificate that the user has accepted."""

from contextlib import suppress
from pathlib import Path

from cryptography.x509 import Certificate

from agentvm import files
from agentvm.cli import first_contact
from agentvm.errors import AgentvmError, InputError
from agentvm.hosts.proxmox import ProxmoxHost, ca, destinations, keychain, tls
from agentvm.project import StackFiles
from agentvm.spec import ProxmoxHostSpec


def run(stack: StackFiles, fingerprint: str | None, ca_file: Path | None) -> None:
    host = stack.load().host
    if not isinstance(host, ProxmoxHostSpec):
        raise InputError(f"{stack.name} is on the local host, which has no certificate", "name a Proxmox stack")
    if fingerprint and ca_file:
        raise InputError("a fingerprint and --ca-file each say whom to trust", "give one of them")
    endpoint, pin, old = host.endpoint, tls.pinned_ca(stack), None
    with suppress(InputError):  # A pin that is missing or damaged is replaced like any other.
        old = ca.read(pin)
    print(f"The pinned CA: {_described(old)}")

    token = None
    with suppress(AgentvmError):  # A CA from a file needs none.
        token = ProxmoxHost(stack, host).find_token()
    now = destinations.Destination.of(endpoint, pin)
    bound = destinations.of_stack(stack)
    records = [known for known in ([bound] if bound else [], destinations.of_token(token) if token else []) if known]
    is_vouched = all(any(map(now.has_the_ca_of, known)) for known in records)  # Or a pull may have brought the pin.
    if elsewhere := [known[-1] for known in records if now not in known]:
        print(f"So far, the token has gone to {elsewhere[-1]}.")

    shown, new = ca.presented(endpoint), None
    if not (is_vouched or ca_file):
        first_contact.accept(endpoint, shown, fingerprint, "as `agentvm trust FINGERPRINT`")
        fingerprint = ca.fingerprint(shown)
    if ca_file:
        ca.verify(endpoint, new := ca.read(ca_file))
    elif old and (shown == old or ca.signed(old, shown)):
        ca.verify(endpoint, new := old)  # What else is wrong, such as a name or a date, no new pin would mend.
    elif pin.exists() or not ca.system_trusts(endpoint):
        first_contact.accept(endpoint, shown, fingerprint, "as `agentvm trust FINGERPRINT`")
        new = None if ca.system_trusts(endpoint) else ca.fetch(endpoint, ProxmoxHost(stack, host).find_token(), shown)

    # A pin that is not vouched for is written anew, since the file may have more CAs than the one that was checked.
    if new == old and bool(new) == pin.exists() and (is_vouched or not new):
        print(f"The token may go to {now}." if elsewhere else f"{endpoint} is trusted already, so nothing was changed.")
    elif new:
        files.write(pin, ca.pem(new))
        print(f"The new CA: {_described(new)}\nWrote {pin}. Commit it, for your other computers.")
    else:
        pin.unlink()
        print(f"The system's roots vouch for {endpoint} now. Removed {pin}.")
    destinations.move(stack, endpoint, token)
    if old and new != old and (withdrawal := keychain.withdrawal(old)):
        print(f"This Mac's keychain still has the old CA. To remove it: {withdrawal}")
    keychain.admit(endpoint, pin)


def _described(authority: Certificate | None) -> str:
    return f"SHA-256 {ca.fingerprint(authority)}" if authority else "none"
