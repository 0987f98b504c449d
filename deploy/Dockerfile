# From the repository's root:
#   docker build -f deploy/Dockerfile -t toolgate .                        the minimal image
#   docker build -f deploy/Dockerfile -t toolgate-stdio --target stdio .   with Node and uv, for `command` upstreams
# To use a binary that you have built already, add --build-context binary=FOLDER.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG NODE_IMAGE=node:24-bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

FROM scratch AS binary
COPY --from=build /source/target/dist/toolgate /toolgate

# Collects the binary, its C library, the CA bundle and the folders that it writes.
FROM ${RUST_IMAGE} AS files
COPY --from=binary /toolgate /image/usr/local/bin/toolgate
RUN mkdir -p /image/etc/toolgate /image/var/lib/toolgate \
    && mkdir --mode 1777 /image/tmp \
    && chown 65532:65532 /image/var/lib/toolgate \
    && cp --parents /etc/ssl/certs/ca-certificates.crt /image \
    && ldd /image/usr/local/bin/toolgate | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory /image

# Build on this one, and install your servers as root. A sandboxed server can then run, and cannot change itself:
#   FROM toolgate-stdio
#   USER root
#   RUN npm install --global @modelcontextprotocol/server-filesystem && uv tool install mcp-server-git
#   USER 65532:65532
FROM ${NODE_IMAGE} AS stdio
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3 python3-venv \
    && rm -r /var/lib/apt/lists/* \
    && python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir uv \
    && ln -s /opt/uv/bin/uv /opt/uv/bin/uvx /usr/local/bin \
    && groupadd --gid 65532 toolgate \
    && useradd --uid 65532 --gid 65532 --no-create-home --home-dir /tmp toolgate \
    && install --directory --owner 65532 --group 65532 /var/lib/toolgate
COPY --from=binary /toolgate /usr/local/bin/toolgate
USER 65532:65532
ENV TOOLGATE_CONFIG=/etc/toolgate/toolgate.yaml TOOLGATE_STATE_DIR=/var/lib/toolgate \
    UV_TOOL_DIR=/opt/servers UV_TOOL_BIN_DIR=/usr/local/bin
VOLUME /var/lib/toolgate
EXPOSE 8080 9090
ENTRYPOINT ["toolgate"]
CMD ["run"]

# The last stage is the default. It has no shell.
FROM scratch AS minimal
COPY --from=files /image /
USER 65532:65532
ENV PATH=/usr/local/bin TOOLGATE_CONFIG=/etc/toolgate/toolgate.yaml TOOLGATE_STATE_DIR=/var/lib/toolgate
VOLUME /var/lib/toolgate
EXPOSE 8080 9090
ENTRYPOINT ["toolgate"]
CMD ["run"]
