# The binary with the C library, CA roots and time zones, and nothing else. See docs/hosts.md.
# Every step runs on the build platform, so neither architecture needs an emulator.

FROM --platform=$BUILDPLATFORM rust:1.95-slim-bookworm AS build
ARG BUILDARCH
ARG TARGETARCH
RUN set -eu; \
    case "$TARGETARCH" in \
      amd64) cpu=x86_64 ;; \
      arm64) cpu=aarch64 ;; \
      *) echo "logweir builds for amd64 and arm64, not for $TARGETARCH" >&2; exit 1 ;; \
    esac; \
    echo "$cpu" >/cpu; \
    apt-get update; \
    apt-get install -y --no-install-recommends make; \
    if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      apt-get install -y --no-install-recommends \
        "gcc-$(echo "$cpu" | tr _ -)-linux-gnu" "libc6-dev-$TARGETARCH-cross"; \
      rustup target add "$cpu-unknown-linux-gnu"; \
    fi
WORKDIR /source
# .cargo has LuaJIT's flag, without which scripts are only interpreted. fuzz is in the workspace.
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY fuzz fuzz
COPY src src
# jemalloc refuses to start on larger pages than it was built for, and arm64 kernels have up to 64 KiB.
RUN set -eu; \
    cpu=$(cat /cpu); \
    target=$cpu-unknown-linux-gnu; \
    export "CC_${cpu}_unknown_linux_gnu=$cpu-linux-gnu-gcc"; \
    export AARCH64_UNKNOWN_LINUX_GNU_JEMALLOC_SYS_WITH_LG_PAGE=16; \
    cargo build --release --locked --bin logweir --target "$target" \
      --config "target.$target.linker='$cpu-linux-gnu-gcc'" --config profile.release.strip=true; \
    cp "target/$target/release/logweir" /logweir

# The same release as above, so that the C library is the one that was linked against.
FROM --platform=$BUILDPLATFORM debian:bookworm-slim AS system
ARG TARGETARCH
WORKDIR /packages
# status.d tells vulnerability scanners which packages the image has.
RUN set -eu; \
    dpkg --add-architecture "$TARGETARCH"; \
    apt-get update; \
    apt-get download "libc6:$TARGETARCH" "libgcc-s1:$TARGETARCH" ca-certificates tzdata; \
    mkdir -p /system/etc/logweir /system/var/lib/dpkg/status.d /state; \
    for package in *.deb; do \
      dpkg-deb --extract "$package" /system; \
      dpkg-deb --field "$package" >"/system/var/lib/dpkg/status.d/${package%%_*}"; \
    done; \
    cd /system; \
    awk 1 usr/share/ca-certificates/mozilla/*.crt >etc/ssl/certs/ca-certificates.crt; \
    rm -r usr/sbin usr/lib/*/gconv usr/share/ca-certificates usr/share/man usr/share/zoneinfo/right; \
    find usr/share/doc ! -type d ! -name copyright -delete; \
    cp /etc/os-release etc/; \
    echo 'hosts: files dns' >etc/nsswitch.conf; \
    echo 'logweir:x:65532:65532::/var/lib/logweir:/sbin/nologin' >etc/passwd; \
    printf 'root:x:0:\nlogweir:x:65532:\n' >etc/group; \
    mkdir -m 1777 tmp; \
    mkdir -m 770 /state/logweir

FROM scratch
COPY --from=system /system/ /
# Group 0 is what a user id that the image does not know runs with.
COPY --from=system --chown=65532:0 /state/ /var/lib/
COPY --from=build /logweir /usr/local/bin/logweir
LABEL org.opencontainers.image.title="logweir" org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/usr/local/bin LOGWEIR_DATA_DIR=/var/lib/logweir/data
USER 65532:65532
VOLUME /var/lib/logweir
EXPOSE 24224 4318 24231
ENTRYPOINT ["logweir"]
