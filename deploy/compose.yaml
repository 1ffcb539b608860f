# Workers on one Docker host. See docs/guides/workers.md.
#
#   docker compose --file deploy/compose.yaml up --build --scale worker=2
services:
  worker:
    build: ..
    command:
      - worker
      - --queue=${QUEUE:-night}
      - --store=${STORE:?such as s3://bucket/hanks}
      - --slots=${SLOTS:-4}
      - --listen=0.0.0.0:9464
    # Each is passed on only if it is set here.
    environment:
      - TEMPORAL_ADDRESS
      - TEMPORAL_NAMESPACE
      - TEMPORAL_API_KEY
      - AWS_ACCESS_KEY_ID
      - AWS_SECRET_ACCESS_KEY
      - AWS_REGION
      - AWS_ENDPOINT_URL
      - ANTHROPIC_API_KEY
      - OPENAI_API_KEY
      - GEMINI_API_KEY
    # So that a server on this host can be reached as host.docker.internal.
    extra_hosts:
      - host.docker.internal:host-gateway
    restart: unless-stopped
    # The default --drain-time, and time to publish after it.
    stop_grace_period: 80s
