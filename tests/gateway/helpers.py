from agentvm.spec import slots

PLACEHOLDER = "Authorization: Bearer added-by-the-gateway"


def post(bench, path="/v1/messages?beta=true", headers=PLACEHOLDER, guest="agent", method="POST", body=b"{}"):
    head = f"{method} {path} HTTP/1.1\r\nHost: elsewhere.example\r\nanthropic-version: 2023-06-01\r\n{headers}"
    return bench.http(f"{head}\r\nContent-Length: {len(body)}", guest, slots.API_PORT, body)
