# Untested: this image has not been built. Its context is the repository's root.
FROM rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:trixie-slim
COPY --from=build /out/bin/ /usr/local/bin/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists
# The file gives the port where a Kubernetes Service named trefoil-broker takes the variable.
RUN install -d -m 700 -o 65534 -g 65534 /data && echo 'port = 7000' > /etc/trefoil-port.toml
VOLUME /data
WORKDIR /data
USER 65534:65534
EXPOSE 7000/tcp 7000/udp
ENV TREFOIL_BROKER_PORT=7000 TREFOIL_BROKER_BIND=0.0.0.0 TREFOIL_BROKER_CONFIG=/etc/trefoil-port.toml
CMD ["broker"]
