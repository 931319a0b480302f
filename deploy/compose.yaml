# A public ledger: PostgreSQL, the server, and nginx for TLS and rate limits. See docs/running.md.
name: kernelledger

services:
  db:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ledger
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in deploy/.env}
    volumes:
      - db:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the temporary server that creates the database does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ledger]
      interval: 5s
      start_period: 1m

  server:
    build:
      context: ..
      target: server
    restart: unless-stopped
    command: [serve, --host, 0.0.0.0, --workers, "2"] # Add --private to make reading need a token.
    environment:
      KLEDGER_DB: postgresql://ledger@db/ledger
      PGPASSWORD: ${POSTGRES_PASSWORD}
      KLEDGER_PUBLIC_URL: ${KLEDGER_PUBLIC_URL:?Set it in deploy/.env, such as https://ledger.example.com}
      # Safe only while this service publishes no port, so that every request comes from the proxy.
      FORWARDED_ALLOW_IPS: "*"
    volumes:
      - keys:/data
    depends_on:
      db:
        condition: service_healthy

  proxy:
    image: nginx:stable
    restart: unless-stopped
    ports: ["80:80", "443:443"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ./tls:/etc/nginx/tls:ro
    depends_on:
      server:
        condition: service_started
        restart: true # nginx looks up the server's address only as it starts.

volumes:
  db:
  keys:
