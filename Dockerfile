# The image for pipelines on a cluster: pare, TAO's names for it, and what an MPIJob needs.
#   docker build -t pare .
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
COPY . /src
RUN make -C /src CMAKE_FLAGS=-DPARE_TESTS=OFF && cmake --install /src/build --prefix /opt/pare

# The packages that hold the libraries which the program and its plug-ins load.
RUN ldd /opt/pare/bin/pare /opt/pare/lib/pare/*.so | awk '$2 == "=>" {print $3}' | \
    xargs realpath | sed 's|^/usr||; s|^|*|' | sort -u | xargs dpkg-query -S | \
    cut -d: -f1 | sort -u >/packages

FROM debian:12-slim
COPY --from=build /packages /packages
RUN apt-get update && \
    apt-get install -y --no-install-recommends $(cat /packages) \
        ca-certificates openmpi-bin openssh-client openssh-server && \
    rm -r /packages /var/lib/apt/lists/*
COPY --from=build /opt/pare /usr/local

# An MPIJob's pods are new hosts each time, and get their keys in a folder that all may write to.
RUN mkdir -p /opt/ngccli /run/sshd && \
    ln -s /usr/local/lib/pare/tao/ngc /opt/ngccli/ngc && \
    printf 'StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n' >/etc/ssh/ssh_config.d/mpi.conf && \
    echo 'StrictModes no' >/etc/ssh/sshd_config.d/mpi.conf
ENV PATH=/usr/local/lib/pare/tao:$PATH
WORKDIR /mnt/workspace
CMD ["pare", "--help"]
