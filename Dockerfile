FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
# git is for remote hanks. Add whatever your rigs and agents run.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home hankweave
COPY --from=build /usr/local/bin/hankweave /usr/local/bin/
USER hankweave
WORKDIR /work
ENTRYPOINT ["hankweave"]
