# From the repository's root: docker build -f deploy/Dockerfile -t penstock:0.1.0 .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends jq
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release -p penstock \
    && install -s target/release/penstock /usr/local/bin/penstock \
    && deploy/notices.sh > /NOTICES

FROM debian:bookworm-slim
# curl is for health checks. The certificates are for S3 and webhooks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/penstock penstock \
    && install -d -o penstock -g penstock -m 0700 /var/lib/penstock
COPY --from=build /usr/local/bin/penstock /usr/local/bin/penstock
COPY --from=build /source/LICENSE /NOTICES /usr/share/doc/penstock/

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV PENSTOCK_LISTEN=0.0.0.0:8080
ENV PENSTOCK_DATA=/var/lib/penstock
VOLUME /var/lib/penstock
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=10s --start-period=3m \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8080/ready"]
ENTRYPOINT ["penstock"]
CMD ["serve"]
