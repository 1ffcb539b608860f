FROM rust:1.95-bookworm AS build
WORKDIR /source
RUN apt-get update && apt-get install -y --no-install-recommends python3 valgrind
COPY . .
RUN scripts/build_release.sh --features cluster

FROM debian:bookworm-slim
# git is for remote hanks, and bubblewrap for the sandbox. Add whatever your rigs and agents run.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 hankweave
COPY --from=build /source/target/dist/hankweave /usr/local/bin/
USER hankweave
WORKDIR /work
# The first process of a container must reap the orphans that commands leave.
ENTRYPOINT ["tini", "--", "hankweave"]
