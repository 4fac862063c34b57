# n8n, the gateway, and a stub that stands in for a provider. See docs/install.md.
name: paceline

x-paceline: &paceline
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  # n8n calls http://paceline:8429/shop/… over the project's network. Only the dashboard is published.
  paceline:
    <<: *paceline
    environment:
      N8N_TOKEN: ${N8N_TOKEN:?set it to a long random text, which n8n will send as its Paceline-Token}
      PACELINE_ADMIN_TOKEN: ${PACELINE_ADMIN_TOKEN:?set it to another long random text, for the dashboard}
      PACELINE_ADMIN_LISTEN: 0.0.0.0:8430
    ports: ["127.0.0.1:8430:8430"]
    volumes:
      - ./config:/etc/paceline:ro
      - paceline:/var/lib/paceline
    # Calls in flight get 28 s to end.
    stop_grace_period: 40s

  stub:
    <<: *paceline
    command: [stub, --listen, "0.0.0.0:8499", --limit, 2/s]

  n8n:
    image: n8nio/n8n:2.39.10
    ports: ["127.0.0.1:5678:5678"]
    volumes:
      - n8n:/home/node/.n8n
    depends_on: [paceline]
    restart: unless-stopped

volumes:
  paceline:
  n8n:
