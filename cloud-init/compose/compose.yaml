# For `agentvm verify --full`: the client asks the server, by its service name, for its host name.
services:
  web:
    build: .
    hostname: web
    command: [httpd, -f, -h, /etc]
  client:
    build: .
    depends_on: [web]
    command: [wget, -q, -O, "-", "http://web/hostname"]
