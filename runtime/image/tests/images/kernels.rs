//! A user's own kernel and root.

use std::fs::{self, File};
use std::io::Read;

use offshoot_image::{Kernel, OwnKernel, make_ext4, open_ext4};

use crate::handmade::gzip;
use crate::rig::Rig;

fn bytes(mut file: File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

/// As Linux's build lays one out: the payload is followed by its size, and by more code.
fn bz_image(payload: &[u8], size: usize) -> Vec<u8> {
    let mut setup = vec![0; 2048 + 100];
    setup[0x1F1] = 3;
    setup[0x202..0x206].copy_from_slice(b"HdrS");
    setup[0x248] = 100;
    [&setup, payload, &(size as u32).to_le_bytes(), b"decompressor"].concat()
}

#[test]
fn a_bzimage_of_each_compression_gives_its_elf() {
    let rig = Rig::new();
    let debian = File::open(Kernel::fetch(&rig.cache, &|_| ()).unwrap().elf()).unwrap();
    let mut elf = Vec::new();
    debian.take(3 << 20).read_to_end(&mut elf).unwrap();
    elf.extend(b"Linux version %s\0Linux version 9.9-own (me)");
    rig.write("elf", &elf);
    rig.sh("xz -k --check=crc32 --x86 --lzma2=preset=0 elf; lz4 -l elf elf.lz4");
    let [xz, lz4] = ["elf.xz", "elf.lz4"].map(|name| fs::read(rig.path(name)).unwrap());

    for payload in [gzip(&elf), zstd::encode_all(&elf[..], 1).unwrap(), xz, lz4] {
        let image = bz_image(&payload, elf.len());
        rig.write("vmlinuz", &image);
        let kernel = OwnKernel::from_file(&rig.path("vmlinuz")).unwrap();
        assert_eq!(kernel.release(), Some("9.9-own"));
        assert!(bytes(kernel.into_elf()) == elf);

        rig.write("vmlinuz", &image[..image.len() / 2]);
        let error = OwnKernel::from_file(&rig.path("vmlinuz")).err().unwrap();
        assert!(error.to_string().contains("damaged"), "{error}");
    }
}

#[test]
fn only_debians_own_release_gets_its_modules() {
    let rig = Rig::new();
    let debian = Kernel::fetch(&rig.cache, &|_| ()).unwrap().elf();
    rig.sh(&format!("head -c 64 {debian:?} >other; echo 'Linux version 5.10.0 (me)' >>other"));
    let has_modules = |path, cache| {
        let mut initramfs =
            OwnKernel::from_file(path).unwrap().initramfs(cache, &[("init", b"")]).unwrap();
        std::io::Seek::rewind(&mut initramfs).unwrap();
        String::from_utf8_lossy(&bytes(initramfs)).contains("virtio_blk.ko")
    };
    let (other, empty) = (rig.path("other"), offshoot_image::Cache::new(rig.path("empty")));

    assert!(has_modules(&debian, &rig.cache));
    assert!(!has_modules(&other, &rig.cache) && !has_modules(&debian, &empty));
    assert!(!empty.dir().exists(), "nothing is fetched");
}

#[test]
fn what_is_no_kernel_or_no_root_is_named() {
    let rig = Rig::new();
    make_ext4(&rig.cache, &rig.path("root"), 16, None, &|_| ()).unwrap();
    rig.sh("head -c 1M root >cut; mkfifo pipe; touch empty; tar -cf tar empty");
    rig.write("lzo", bz_image(b"\x89LZO", 0));
    rig.write("short", b"\x7FELF");

    open_ext4(&rig.path("root")).unwrap();
    for (name, why) in
        [("cut", "cut short"), ("pipe", "regular"), ("empty", "superblock"), ("tar", "a tar")]
    {
        let error = open_ext4(&rig.path(name)).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    for (name, why) in
        [("root", "neither"), ("pipe", "regular"), ("lzo", "vmlinux"), ("short", "x86-64")]
    {
        let error = OwnKernel::from_file(&rig.path(name)).err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
}
