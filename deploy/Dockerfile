# Untested: this image has not been built. Its context is the repository's root.
FROM rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:trixie-slim
COPY --from=build /out/bin/ /usr/local/bin/
RUN install -d -m 700 -o 65534 -g 65534 /data
VOLUME /data
WORKDIR /data
USER 65534:65534
EXPOSE 7000/tcp 7000/udp
ENV TREFOIL_BROKER_PORT=7000 TREFOIL_BROKER_BIND=0.0.0.0
CMD ["broker"]
