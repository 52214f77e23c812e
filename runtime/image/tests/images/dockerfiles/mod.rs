//! Dockerfiles: what is cached, what is refused, and what they cannot reach.

mod buildah;

use std::os::unix::fs::symlink;
use std::sync::Mutex;

use offshoot_image::{Image, ImageError, Observer, Overrides, Readiness, Recipe};
use serde_json::json;

use crate::handmade::{Tar, busybox};
use crate::rig::{Inspect, Rig};

const FROM: &str = "FROM oci-archive:image.tar\n";

fn offline() -> Overrides {
    let mut overrides = Overrides::default();
    overrides.network = Some(false);
    overrides.disk_mib = Some(256);
    overrides
}

impl Rig {
    fn with_shell() -> Self {
        let rig = Self::new();
        rig.image([busybox()]);
        rig
    }

    fn try_dockerfile(&self, text: &str, overrides: &Overrides) -> Result<Image, String> {
        self.write("Dockerfile", text);
        self.prepare(&Recipe::find(&self.path("")).unwrap().with(overrides).unwrap())
    }

    fn dockerfile(&self, text: &str) -> Image {
        self.try_dockerfile(text, &offline()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The commands that the last build ran.
    fn ran(&self) -> Vec<String> {
        let told = self.told();
        let steps = told.lines().filter(|line| !line.contains("is cached"));
        steps.filter_map(|line| Some(line.split_once("`RUN ")?.1.replace('`', ""))).collect()
    }
}

#[test]
fn only_the_steps_after_a_change_run_again() {
    let rig = Rig::with_shell();
    let text = format!(
        "{} AS tools\nRUN echo tool >/tool\n\
         {FROM}RUN true\nCOPY src /src\nARG WORD=a\nRUN --mount=from=tools,target=/t cp /t/tool /$WORD",
        FROM.trim()
    );
    rig.write(".dockerignore", "**/*.log");
    rig.write("src/input", "1");
    let first = rig.dockerfile(&text);
    assert_eq!(rig.ran(), ["echo tool >/tool", "true", "cp /t/tool /$WORD"]);

    rig.sh("touch -d yesterday src/input; touch src/new.log unused");
    assert_eq!((rig.dockerfile(&format!("# Again\n{text}")).id, rig.told()), (first.id, "".into()));

    for change in ["echo 2 >src/input", "chmod +x src/input"] {
        rig.sh(change);
        rig.dockerfile(&text);
        assert_eq!(rig.ran(), ["cp /t/tool /$WORD"]);
    }
    let mut overrides = offline();
    overrides.build_args.push(("WORD".into(), "b".into()));
    assert_eq!(rig.try_dockerfile(&text, &overrides).unwrap().cat("/b"), "tool\n");
    assert_eq!(rig.ran(), ["cp /t/tool /$WORD"]);
}

#[test]
fn files_saved_on_windows_or_in_lower_case_give_the_same_image() {
    let rig = Rig::with_shell();
    rig.sh("mkdir src; touch src/kept src/secret src/a.log");
    let ignored = "src/secret\n# logs\n**/*.log\n";
    let text = "# escape=\\\nFROM oci-archive:image.tar AS base\nENV A=1 \\\n  B=2\nFROM base\n\
                COPY src /src\nCOPY <<END /copied\n$A\nEND\nRUN cat <<END >/ran\n$B\nEND\n\
                HEALTHCHECK CMD true\nENTRYPOINT []\nCMD [\"a\"]\n";
    let windows = |text: &str| format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let words = ["FROM", "AS", "ENV", "COPY", "RUN", "HEALTHCHECK", "ENTRYPOINT", "CMD"];
    let lower = words.iter().fold(text.to_owned(), |text, it| text.replace(it, &it.to_lowercase()));
    rig.write(".dockerignore", ignored);
    let clean = rig.dockerfile(text);
    assert_eq!([clean.ls("/src"), clean.cat("/copied"), clean.cat("/ran")], ["kept", "1\n", "2\n"]);

    rig.write(".dockerignore", windows(ignored));
    for variant in [windows(text), lower, text.trim_end().into()] {
        assert_eq!(rig.dockerfile(&variant).id, clean.id, "{variant}");
    }
    rig.write(".dockerignore", ignored.replace('\n', "\r"));
    assert_eq!(rig.dockerfile(text).id, clean.id);
}

/// buildah fails the here-document in a chroot, lends ignored files, and stops a `*` at a slash.
#[test]
fn where_buildah_differs_from_dockers_manual_the_manual_holds() {
    let rig = Rig::with_shell();
    rig.sh("mkdir src; touch src/kept src/secret; echo src/secret >.dockerignore");

    let image = rig.dockerfile(&format!(
        "{FROM}ENV FILE=dir/name.tar.gz\nENV END=${{FILE##*.}}\n\
         RUN --mount=target=/lent ls /lent/src >/$END; ln -s /bin/busybox /awk\n\
         RUN <<END\n#!/awk -f\nBEGIN {{ print 6 * 7 >\"/answer\" }}\nEND"
    ));

    assert_eq!([image.cat("/gz"), image.cat("/answer")], ["kept\n", "42\n"]);
}

#[test]
fn what_is_not_supported_is_refused_by_line_before_any_step_runs() {
    let rig = Rig::with_shell();
    for (line, cause) in [
        ("ONBUILD RUN true", "ONBUILD is not supported"),
        ("ADD http://127.0.0.1:1/a /a", "ADD of a URL"),
        ("ADD --checksum=sha256:0 a /a", "--checksum is not supported"),
        ("RUN --mount=type=secret,id=a true", "--mount=type=secret is not supported"),
        ("RUN --mount=type=ssh true", "--mount=type=ssh is not supported"),
        ("RUN --mount=type=cache true", "a mount needs a target"),
        ("RUN --mount=target=/a,colour=red true", "does not support the option \"colour\""),
        ("RUN --network=host true", "--network=host is not supported"),
        ("RUN --security=insecure true", "--security is not supported"),
        ("RUN cat <<END", "no line END"),
        ("COPY --parents a /a", "--parents is not supported"),
        ("COPY --chmod=999 Dockerfile /a", "\"999\" is not a mode"),
        ("COPY absent /a", "absent is not in the build's context"),
        ("COPY --from=0 /a /a", "depends on itself"),
        ("COPY --from=7 /a /a", "there is no stage 7"),
        ("ENV A", "NAME=VALUE"),
        ("ENV A=\"open", "a closing \" is missing"),
        ("WORKDIR ${A:?name it}", "A: name it"),
        ("HEALTHCHECK --interval=soon CMD true", "\"soon\" is not a value for --interval"),
        ("FORM a", "unknown instruction 'FORM'"),
        ("FROM --platform=linux/arm64 scratch", "guests are linux/amd64"),
        ("FROM scratch AS 1st", "a stage cannot be called \"1st\""),
        ("FROM recipe:absent", "absent is not a built-in recipe"),
        ("FROM oci-archive:absent.tar", "absent.tar"),
    ] {
        let text = format!("{FROM}RUN cat <<A \\\n  >/a\nbody\nA\n{line}\n");

        let error = rig.try_dockerfile(&text, &offline()).err().expect(line);

        assert!(error.starts_with("Dockerfile:6: ") && error.contains(cause), "{error}");
        assert!(error.ends_with(line) && rig.told().is_empty(), "{error}\n{}", rig.told());
    }
    rig.image_with(Vec::new(), json!({"config": {"OnBuild": ["RUN true"]}}));
    assert!(
        rig.try_dockerfile(FROM, &offline()).err().unwrap().contains("1: this image has ONBUILD")
    );
}

#[test]
fn a_step_that_fails_is_named_by_its_line() {
    let rig = Rig::with_shell();
    for (rest, cause) in [
        (
            "\nRUN echo why; exit 3",
            "the step `RUN echo why; exit 3` failed:\nwhy\n(exit status: 3)",
        ),
        ("USER absent\nRUN true", "\"absent\" is not in the image's /etc/passwd"),
        ("\nCOPY --chown=0:absent Dockerfile /", "\"absent\" is not in the image's /etc/group"),
        ("\nCOPY Dockerfile image.tar /one", "with several files, the destination must end with /"),
        ("FROM scratch\nCOPY --from=0 /absent /", "/absent is not in the stage 0"),
    ] {
        let error = rig.try_dockerfile(&format!("{FROM}{rest}"), &offline()).err().expect(rest);
        assert!(error.starts_with(&format!("Dockerfile:3: {cause}")), "{error}");
    }
}

#[test]
fn a_confined_build_reads_nothing_outside_its_context() {
    let rig = Rig::with_shell();
    rig.sh("mv image.tar ..; echo 'FROM hush' >../secret; ln -s ../secret link; ln -s .. up");
    let secret = rig.path("../secret").canonicalize().unwrap();
    symlink(&secret, rig.path("absolute")).unwrap();
    let refuses = |dockerfile: Option<&str>, cause: &str| {
        let recipe = Recipe::find_confined(&rig.path(""), dockerfile).map_err(|it| it.to_string());
        let error = recipe.and_then(|recipe| rig.prepare(&recipe)).err().expect(cause);
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    };
    let archive = format!("oci-archive:{}", secret.with_file_name("image.tar").display());

    for image in ["oci-archive:../image.tar", "oci-archive:up/image.tar", &archive] {
        for text in [format!("FROM {image}"), format!("FROM scratch\nCOPY --from={image} /etc /")] {
            rig.write("Dockerfile", text);
            refuses(None, "leads out of that folder");
        }
    }
    assert_eq!(rig.dockerfile(&format!("FROM {archive}")).ls("/etc"), "passwd");
    rig.write(".dockerignore", "up\n!up/secret");
    for source in ["../secret", "link", "absolute", "up/secret", secret.to_str().unwrap()] {
        for line in [format!("COPY {source} /"), format!("RUN --mount=src={source},dst=/a true")] {
            rig.write("Dockerfile", format!("FROM scratch\n{line}"));
            refuses(None, "is not in the build's context");
        }
    }
    refuses(Some("../secret"), "inside the recipe's folder");
    refuses(Some("link"), "leads out of that folder");
    for name in [".dockerignore", "Dockerfile", "recipe.toml"] {
        rig.sh(&format!("ln -sf ../secret {name}"));
        refuses(None, "leads out of that folder");
    }
}

#[test]
fn a_cache_mount_outlasts_its_build_and_stays_out_of_the_image() {
    let rig = Rig::with_shell();
    let build = |word| {
        let mount = "--mount=type=cache,target=/var/cache/words";
        rig.dockerfile(&format!(
            "{FROM}RUN {mount} cd /var/cache/words; echo {word} >>all; cp all /"
        ))
    };

    assert_eq!(build("a").cat("/all"), "a\n");
    let second = build("b");
    assert_eq!(
        [second.cat("/all"), second.ls("/"), second.ls("/etc")],
        ["a\nb\n", "all bin dev etc proc tmp", "passwd"]
    );

    rig.cache.prune(|item| item.kind() == "mount", u64::MAX, false).unwrap();
    assert_eq!(build("c").cat("/all"), "c\n");
}

#[test]
fn a_build_finds_no_step_or_cache_mount_of_another_scope() {
    let mut rig = Rig::with_shell();
    let text = format!("{FROM}RUN --mount=type=cache,target=/c echo word >>/c/all; cp /c/all /");
    for (scope, runs) in [("", 1), ("amber", 1), ("other", 1), ("amber", 0)] {
        rig.cache = rig.cache.clone().with_scope(scope.into());

        assert_eq!(rig.dockerfile(&text).cat("/all"), "word\n");
        assert_eq!(rig.ran().len(), runs);
    }
}

#[test]
fn a_recipe_names_a_dockerfile_and_adds_to_its_image() {
    let rig = Rig::with_shell();
    let text = format!(
        "{} AS app\nARG A\nENV B=$A\nWORKDIR /app\nRUN rmdir /app\nRUN touch a\nUSER 7\nFROM scratch",
        FROM.trim()
    );
    rig.write("docker/app", text);
    rig.write("Dockerfile", "not this one");

    let image = rig.build(
        "[base]\ndockerfile = 'docker/app'\ntarget = 'app'\nargs = { A = 'given' }\n\
         [build]\nnetwork = false\ncommands = ['echo $B $(id -u) $(ls) $(head -1 /etc/hosts) >seen']",
    );

    assert_eq!(image.cat("/app/seen"), "given 0 a 127.0.0.1 localhost\n");
    assert_eq!(image.user.as_deref(), Some("7"));
}

#[test]
fn an_images_command_starts_on_request_and_else_is_warned_of() {
    let rig = Rig::new();
    let health = json!({"Test": ["CMD-SHELL", "probe"], "StartPeriod": 20_000_000_000_u64});
    let config =
        json!({"config": {"Entrypoint": ["init"], "Cmd": ["serve"], "Healthcheck": health}});
    let plain = rig.image_with(vec![Tar::new().bytes()], config);
    let build = |base: &str, start: &str| {
        let image = rig.build(&format!("{base}{start}\n[machine]\ndisk_mib = 256"));
        let recipe = Recipe::find(&rig.path("")).unwrap();
        (image.services(&recipe).unwrap(), image.warnings(&recipe))
    };
    let after =
        |line: &str| format!("[base]\ndockerfile_content = {:?}\n", format!("{FROM}{line}"));

    let (services, warnings) = build(&plain, "");
    assert!(services.is_empty() && warnings[0].contains(r#"["init", "serve"], are not started"#));
    assert_eq!(build(&plain, "start = false"), (Vec::new(), Vec::new()));
    let (services, warnings) = build(&plain, "start = true");
    let probe = Readiness::Command(["/bin/sh", "-c", "probe"].map(String::from).into());
    assert_eq!((&services[0].ready, services[0].timeout.as_secs()), (&Some(probe), 200));
    assert_eq!((services[0].argv.join(" "), warnings.len()), ("init serve".into(), 0));

    for (line, argv) in [
        ("CMD a b", "init /bin/sh -c a b"),
        ("ENTRYPOINT [\"own\"]", "own"),
        ("CMD [\"a\"]\nENTRYPOINT []", "a"),
    ] {
        assert_eq!(build(&after(line), "start = true").0[0].argv.join(" "), argv);
    }
    assert_eq!(build(&after("HEALTHCHECK NONE"), "start = true").0[0].ready, None);
    rig.refuses(&format!("{}start = true", after("ENTRYPOINT []")), "no ENTRYPOINT or CMD");
}

#[test]
fn the_context_to_send_has_what_the_build_needs_even_if_that_is_ignored() {
    let rig = Rig::new();
    rig.sh("mkdir -p images src/cache; touch images/base.tar images/other.tar src/a src/cache/b");
    rig.write("Dockerfile", "ARG NAME=base\nFROM oci-archive:images/$NAME.tar:tag");
    rig.write(".dockerignore", "*\n!src\nsrc/cache");

    let (_, paths) = Recipe::find(&rig.path("")).unwrap().context().unwrap().unwrap();

    let paths: Vec<_> = paths.iter().map(|path| path.to_str().unwrap()).collect();
    assert_eq!(paths, [".dockerignore", "Dockerfile", "images", "images/base.tar", "src", "src/a"]);
}

#[test]
fn an_observer_reads_a_steps_output_and_can_cancel_it() {
    #[derive(Default)]
    struct Impatient(Mutex<Vec<u8>>);
    impl Observer for Impatient {
        fn step(&self, _: &str) {}

        fn output(&self, bytes: &[u8]) {
            self.0.lock().unwrap().extend(bytes);
        }

        fn is_cancelled(&self) -> bool {
            *self.0.lock().unwrap() == b"begun\n"
        }
    }
    let rig = Rig::with_shell();
    let text = format!("{FROM}RUN echo begun; sleep 9999");
    let recipe =
        Recipe::from_dockerfile_text(&rig.path(""), &text).unwrap().with(&offline()).unwrap();

    let built = Image::prepare_observed(&recipe, &rig.cache, &Impatient::default());

    assert!(matches!(built, Err(ImageError::Cancelled)));
}
