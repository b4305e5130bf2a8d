# The emulated Node's first process. It never runs anywhere else.
set -e
export PATH=/mnt:/usr/sbin:/usr/bin:/sbin:/bin
[ $$ = 1 ]

mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/shm /etc/cni/net.d /etc/kubernetes/manifests /etc/kubernetes/trimtab
mount -t tmpfs tmpfs /dev/shm
mount --make-rshared /
modprobe -a virtio_net overlay br_netfilter veth nf_conntrack
echo 1 >/proc/sys/net/ipv4/ip_forward
hostname node
: >/etc/resolv.conf
echo '127.0.0.1 localhost' >/etc/hosts

ip link set lo up
ip link set eth0 up
ip address add 198.18.1.2/24 dev eth0
ip route add default via 198.18.1.1

cat >/etc/cni/net.d/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "198.18.2.0/24"}
}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "trimtab.dev/lab/pause:1"
cni.bin_dir = "/usr/lib/cni"
registry.mirrors."trimtab.dev".endpoint = ["http://198.18.0.1:5000"]
END
cat >/etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
staticPodPath: /etc/kubernetes/manifests
fileCheckFrequency: 2s
enableServer: false
END

# The test's way in, and the API server as a control-plane Node would have it.
socat -t 60 TCP-LISTEN:2323,fork,reuseaddr EXEC:sh,stderr &
socat TCP-LISTEN:6443,fork,reuseaddr,nodelay TCP:198.18.0.1:6443,nodelay &

containerd >/var/log/containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 1; done
for image in /mnt/*.tar; do
  ctr --namespace k8s.io images import "$image"
done
kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /mnt/kubeconfig --node-ip 198.18.1.2 >/var/log/kubelet.log 2>&1 &
kube-proxy --kubeconfig /mnt/kubeconfig --proxy-mode nftables >/var/log/kube-proxy.log 2>&1 &
wait
