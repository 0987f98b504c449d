# From the repository's root: docker build -f deploy/Dockerfile -t toolgate .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked \
    && mkdir -p /image/var/lib/toolgate \
    && cp --parents /etc/ssl/certs/ca-certificates.crt /image \
    && ldd target/dist/toolgate | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory /image \
    && chown 65532:65532 /image/var/lib/toolgate

# The binary, its C library and the CA bundle. There is no shell, so a `command` upstream needs an image of its own.
FROM scratch
COPY --from=build /image /
COPY --from=build /source/target/dist/toolgate /usr/local/bin/toolgate
USER 65532:65532
ENV PATH=/usr/local/bin TOOLGATE_CONFIG=/etc/toolgate/toolgate.yaml
EXPOSE 8080 9090
ENTRYPOINT ["toolgate"]
CMD ["run"]
