//! A Node under QEMU, on a tap device of the private network.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    path::{Path, PathBuf},
    process::Command,
};

use trimtab_lab::{kinds::NODE, network::configure, suite::CONTROLLERS, *};

/// The Node's address, which `start.sh` gives it.
pub const ADDRESS: &str = "198.18.1.2";
/// As in `start.sh`.
const POD_RANGE: &str = "198.18.2.0/24";
/// Answers HTTP on port 8080. As a container's first process it ignores SIGTERM, so it serves for its whole grace period.
pub const WEB_IMAGE: &str = "trimtab.dev/lab/web:1";

/// Something that `cargo xtask test --only node` has prepared.
pub fn prepared(path: &str) -> PathBuf {
    let path = tools::target_dir().join("node").join(path);
    assert!(
        path.exists(),
        "{} is missing: run `cargo xtask test --only node`",
        path.display()
    );
    path
}

pub struct Machine(Child);

impl Machine {
    /// Waits until the Node is ready.
    pub fn boot(cluster: &Cluster) -> Self {
        configure(
            "ip tuntap add node mode tap && ip address add 198.18.1.1/24 dev node && ip link set node up",
        );
        for range in [traffic::SERVICE_RANGE, POD_RANGE] {
            configure(&format!("ip route add {range} via {ADDRESS}"));
        }
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(["-accel", "tcg,thread=multi", "-smp", "2", "-m", "3G"]);
        qemu.args([
            "-nodefaults",
            "-display",
            "none",
            "-serial",
            "stdio",
            "-no-reboot",
        ]);
        qemu.args([
            "-nic",
            "tap,ifname=node,script=no,downscript=no,model=virtio-net-pci",
        ]);
        qemu.args(["-device", "virtio-rng-pci"]);
        qemu.arg("-kernel").arg(prepared("vmlinuz"));
        qemu.arg("-initrd").arg(prepared("initrd.img"));
        qemu.args(["-append", "root=/dev/vda rw init=/start console=ttyS0 net.ifnames=0 mitigations=off panic=-1 quiet"]);
        for disk in [prepared("root.img"), second_disk(cluster)] {
            qemu.arg("-drive").arg(format!(
                "file={},format=raw,if=virtio,snapshot=on",
                disk.display()
            ));
        }
        let machine = Self(Child::spawn(&mut qemu));
        // Each step has a deadline of its own, since emulation is slow.
        machine.0.wait_for_log("unpacking");
        machine.0.wait_for_log("unpacking trimtab.dev/lab/web");
        machine
            .0
            .wait_until("register", || !cluster.get(NODE, "node").is_null());
        machine.0.wait_until("be ready", || {
            condition(&cluster.get(NODE, "node"), "Ready")["status"] == "True"
        });
        let role =
            json!({ "metadata": { "labels": { "node-role.kubernetes.io/control-plane": "" } } });
        cluster.patch(NODE, "node", role);
        machine
    }

    /// Puts a file on the Node, whole or not at all.
    pub fn write(&self, path: &str, content: &str) {
        let script = format!(
            "cat >/tmp/new <<'END' && mv /tmp/new {path} && echo written\n{content}\nEND\n"
        );
        assert_eq!(shell(&script).unwrap(), "written\n", "{}", self.0.log());
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = shell("tail -n 25 /var/log/*.log /var/log/pods/*/*/*.log\n");
            eprintln!("{}", logs.unwrap_or_else(|error| error.to_string()));
        }
    }
}

fn shell(script: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect((ADDRESS, 2323))?;
    stream.write_all(script.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    let mut output = String::new();
    stream.read_to_string(&mut output)?;
    Ok(output)
}

/// The programs, the images that no registry has, and the script that starts them.
fn second_disk(cluster: &Cluster) -> PathBuf {
    let files = scratch_dir();
    let copy = |from: &Path, name: &str| fs::copy(from, files.join(name)).unwrap();
    for program in ["kubelet", "kube-proxy"] {
        copy(&tools::find(program), program);
    }
    copy(&cluster.kubeconfig("node"), "kubeconfig");
    fs::write(files.join("start.sh"), include_str!("start.sh")).unwrap();
    for controller in CONTROLLERS {
        let image = format!("images/trimtab-{controller}.tar");
        copy(
            &prepared("released/target").join(&image),
            &format!("released-{controller}.tar"),
        );
    }
    let busybox = fs::read(prepared("busybox")).unwrap();
    let layer =
        oci::archive(&[("busybox", &busybox, 0o755), ("index.html", b"ok", 0o644)]).unwrap();
    for (file, tag, command) in [
        (
            "pause.tar",
            "trimtab.dev/lab/pause:1",
            json!(["/busybox", "sleep", "1d"]),
        ),
        (
            "web.tar",
            WEB_IMAGE,
            json!(["/busybox", "httpd", "-f", "-p", "8080"]),
        ),
    ] {
        let config =
            json!({ "os": "linux", "architecture": "amd64", "config": { "Entrypoint": command } });
        fs::write(
            files.join(file),
            oci::image(
                tag,
                &[oci::Platform {
                    config,
                    layer: layer.clone(),
                }],
            )
            .unwrap(),
        )
        .unwrap();
    }
    let disk = scratch_dir().join("second.img");
    configure(&format!(
        "mke2fs -q -t ext4 -d '{}' '{}' 1G",
        files.display(),
        disk.display()
    ));
    disk
}
