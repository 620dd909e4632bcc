FROM scratch
COPY busybox /busybox
ENTRYPOINT ["/busybox"]
