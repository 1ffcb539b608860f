FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --features cluster --path . --root /usr/local

FROM debian:bookworm-slim
# git is for remote hanks, and bubblewrap for the sandbox. Add whatever your rigs and agents run.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 hankweave
COPY --from=build /usr/local/bin/hankweave /usr/local/bin/
USER hankweave
WORKDIR /work
# The first process of a container must reap the orphans that commands leave.
ENTRYPOINT ["tini", "--", "hankweave"]
