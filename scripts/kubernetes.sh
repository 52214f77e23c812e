# shellcheck shell=bash disable=SC2154 # scripts/test-cluster sets `work`.
# A Kubernetes for scripts/test-cluster. Source this as the first process of new network, mount and
# process namespaces. Nothing here changes the machine's own network, cgroups or kernel settings.

# There is no kube-proxy. The API server has the first address of the Services' range itself.
host=198.18.0.1

await() {
    local deadline=$((SECONDS + 180))
    until "${@:2}" >"$work/await.log" 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "no answer from $1: $(cat "$work/await.log")"
        sleep 0.5
    done
}

show_logs() {
    tail -n 8 "$work"/*.log | cut -c 1-400
    kubectl --request-timeout 10s get pods,leases,snapshots,tenants --namespace offshoot --output wide || true
    tail -n 40 "$work"/node-*/var/log/pods/offshoot_*/*/*.log || true
}

start_network() {
    [ "$(ip -o link show up | wc -l)" -eq 0 ] || fail "this is not a new network namespace"
    mount -t tmpfs tmpfs /run
    ip link set lo up
    ip link add nodes type bridge
    ip address add "$host/24" dev nodes
    ip link set nodes up
    echo 1 >/proc/sys/net/ipv4/ip_forward
}

start_control_plane() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$work/tokens.csv"
    openssl req -x509 -newkey rsa:2048 -nodes -keyout "$work/api.key" -out "$work/api.crt" -subj /CN=kubernetes \
        -addext "subjectAltName=IP:$host" -addext basicConstraints=CA:FALSE 2>/dev/null
    {
        kubectl config set-cluster test --server "https://$host" --certificate-authority "$work/api.crt" --embed-certs
        kubectl config set-credentials admin --token "$token"
        kubectl config set-context test --cluster test --user admin --namespace offshoot
        kubectl config use-context test
    } >/dev/null
    etcd --data-dir "$work/etcd" --unsafe-no-fsync >"$work/etcd.log" 2>&1 &
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$host" --secure-port 443 \
        --service-cluster-ip-range 198.18.0.0/28 --tls-cert-file "$work/api.crt" --tls-private-key-file "$work/api.key" \
        --service-account-{key,signing-key}-file="$work/api.key" --service-account-issuer "https://$host" \
        --token-auth-file "$work/tokens.csv" --authorization-mode RBAC --allow-privileged --watch-cache=false \
        --kubelet-preferred-address-types InternalIP >"$work/api.log" 2>&1 &
    await "the API server" kubectl get --raw /readyz
    kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
        --root-ca-file "$work/api.crt" >"$work/controllers.log" 2>&1 &
    kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 >"$work/scheduler.log" 2>&1 &
}

start_registry() {
    printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: "%s:5000"}\n' \
        "$work/registry" "$host" >"$work/registry.yaml"
    docker-registry serve "$work/registry.yaml" >"$work/registry.log" 2>&1 &
    await "the registry" curl --fail "http://$host:5000/v2/"
}

# SeaweedFS makes its one account of the keys in the environment. Its sockets have fixed names in /tmp.
start_s3() {
    export AWS_ENDPOINT_URL=http://$host:8333 AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY
    AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 16)
    mkdir "$work/s3"
    # shellcheck disable=SC2016
    env --chdir "$tools/bin" unshare --mount sh -c 'mount --bind "$0" /tmp && exec "$@"' "$work/s3" \
        ./weed server -dir /tmp -ip "$host" -master.telemetry=false -master.volumeSizeLimitMB 256 \
        -volume.max 32 -volume.minFreeSpace 0 -s3 -s3.port.iceberg 0 >"$work/s3.log" 2>&1 &
    await SeaweedFS curl --fail --aws-sigv4 aws:amz:us-east-1:s3 --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
        --request PUT "$AWS_ENDPOINT_URL/offshoot"
}

# It holds each pod's namespaces, and is the guests' image too.
make_busybox_image() {
    mkdir -p "$work"/busybox/{bin,tmp}
    cp "$(command -v busybox)" "$work/busybox/bin"
    chroot "$work/busybox" /bin/busybox --install -s /bin
    tar --create --file "$work/busybox-layer.tar" -C "$work/busybox" .
    umoci init --layout "$work/oci"
    umoci new --image "$work/oci:1"
    umoci raw add-layer --image "$work/oci:1" "$work/busybox-layer.tar"
    umoci config --image "$work/oci:1" --os linux --architecture amd64 --config.env PATH=/bin \
        --config.cmd={/bin/sleep,1000000}
    tar --create --file "$work/busybox.tar" -C "$work/oci" .
    skopeo --insecure-policy copy --quiet --dest-tls-verify=false "oci:$work/oci:1" "docker://$host:5000/busybox:1"
}

# usage: start_node NAME NUMBER. Its link is `to-NAME`, and its own folders are in $work/node-NAME.
start_node() {
    local name=$1 address=198.18.0.$((100 + $2)) pods=198.18.$2.0/24 own=$work/node-$1 inside
    ip netns add "$name"
    ip link add "to-$name" master nodes up type veth peer eth0 netns "$name"
    ip -netns "$name" -batch - <<END
link set lo up
link set eth0 up
address add $address/24 dev eth0
route add 198.18.0.0/16 via $host
END
    ip route add "$pods" via "$address"

    mkdir -p "$own"/{cni,var/{lib,log}}
    cat >"$own/cni/pods.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "198.18.0.0/16"}]}}]}
END
    # In this mode runc goes on without cgroups if it cannot make them.
    printf '#!/bin/sh\nexec runc --rootless=true "$@"\n' >"$own/runc"
    chmod +x "$own/runc"
    cat >"$own/containerd.toml" <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "images.test/busybox:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$own/cni" }
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "$own/runc" } }
END
    cat >"$own/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
evictionHard: {memory.available: 0%, nodefs.available: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
volumePluginDir: /var/lib/kubelet/volume-plugins
END
    inside="$(declare -f run_node await fail); work=${work@Q}; run_node ${own@Q} $name $address"
    nsenter --net="/run/netns/$name" unshare --uts --ipc --pid --mount-proc --kill-child \
        bash -euc "$inside" >"$work/node-$name.log" 2>&1 &
}

run_node() {
    local own=$1 name=$2 address=$3 path
    hostname "$name"
    mount -t tmpfs tmpfs /run
    mount --bind "$own/var/lib" /var/lib
    mount --bind "$own/var/log" /var/log
    # A kubelet would change the kernel's settings, and runc would make cgroups.
    for path in /proc/sys/{kernel,vm}; do
        mount --bind -o ro "$path" "$path"
    done
    for path in /proc/sys/{vm/overcommit_memory,vm/panic_on_oom,kernel/panic,kernel/panic_on_oops,kernel/keys/root_max{keys,bytes}}; do
        cat "$path" >"/run/${path##*/}"
        mount --bind "/run/${path##*/}" "$path"
    done
    for path in $(findmnt --raw --noheadings --output TARGET --types cgroup,cgroup2); do
        mount -o remount,bind,ro "$path"
    done
    mount --make-rshared /
    containerd --config "$own/containerd.toml" &
    await containerd ctr version
    ctr --namespace k8s.io images import --base-name images.test/busybox "$work/busybox.tar"
    ctr --namespace k8s.io images import --base-name images.test/offshoot "$work/offshoot.tar"
    kubelet --config "$own/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$address" &
    wait
}
