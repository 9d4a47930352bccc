//! Finds the outside programs that tests run, and installs them from conda-forge on first use.

use std::env;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

const FOLDER_VARIABLE: &str = "BERTH_TEST_PROGRAMS";
const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// The path of the program `name` from the conda-forge package `package` at `version`.
///
/// If `BERTH_TEST_PROGRAMS` names a folder, nothing is installed: the program is `VERSION/NAME` there, or else `NAME`.
pub fn program(package: &str, version: &str, name: &str) -> PathBuf {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
        let folder = std::path::absolute(folder).unwrap();
        let places = [folder.join(version).join(name), folder.join(name)];
        return places.iter().find(|place| place.is_file()).cloned().unwrap_or_else(|| {
            panic!("{FOLDER_VARIABLE} lacks {name} {version}: put it at {:?} or {:?}", places[0], places[1])
        });
    }
    let path = installed(package, version).join("bin").join(name);
    assert!(path.is_file(), "the package {package} {version} has no program {name}");
    path
}

/// A program that conda-forge lacks: from `PATH` or `BERTH_TEST_PROGRAMS`, or else unpacked from its Debian package.
pub fn debian_program(package: &str, name: &str) -> PathBuf {
    // With lists of its own, apt needs no root and changes nothing on the machine.
    const UNPACK: &str = r#"mkdir -p lists/partial && apt="apt-get -q -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD" &&
        $apt update && $apt download "$0" && dpkg-deb -x "$0"_*.deb . && rm -r lists ./*.deb"#;
    let prefix = cache_folder().join(format!("debian-{package}"));
    let on_path = env::var_os("PATH").into_iter().flat_map(|path| env::split_paths(&path).collect::<Vec<_>>());
    let given = env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
    let unpacked = prefix.join("usr/bin").join(name);
    let mut places = given.into_iter().chain(on_path).map(|folder| folder.join(name)).chain([unpacked.clone()]);
    places.find(|place| place.is_file()).unwrap_or_else(|| {
        let is_given = env::var_os(FOLDER_VARIABLE).is_some_and(|folder| !folder.is_empty());
        assert!(!is_given, "neither {FOLDER_VARIABLE} nor PATH has {name}; it comes with {package}");
        fs::create_dir_all(&prefix).unwrap();
        let output = Command::new("sh").args(["-c", UNPACK, package]).current_dir(&prefix).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(unpacked.is_file(), "the tests need {name} on PATH; it comes with {package}. apt-get failed:\n{log}");
        unpacked
    })
}

/// The folder that test runs share, also between checkouts.
pub fn cache_folder() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache"))).expect("set HOME or XDG_CACHE_HOME");
    let folder = base.join("berth-tests");
    fs::create_dir_all(&folder).unwrap_or_else(|error| panic!("cannot create {folder:?}: {error}"));
    folder
}

fn installed(package: &str, version: &str) -> PathBuf {
    let prefix = cache_folder().join(format!("{package}-{version}"));
    // Written last, so that an interrupted install is done again.
    let marker = prefix.join(".complete");
    if marker.exists() {
        return prefix;
    }
    // One lock for all packages, because the installers share a download cache.
    let lock = File::create(cache_folder().join("install.lock")).unwrap();
    lock.lock().unwrap();
    if !marker.exists() {
        if prefix.exists() {
            fs::remove_dir_all(&prefix).unwrap();
        }
        install(package, version, &prefix);
        File::create(marker).unwrap();
    }
    prefix
}

fn install(package: &str, version: &str, prefix: &Path) {
    for installer in INSTALLERS {
        let outcome = Command::new(installer)
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .arg(format!("{package}={version}"))
            .output();
        match outcome {
            Ok(output) if output.status.success() => return,
            Ok(output) => panic!(
                "{installer} could not install {package} {version}:\n{}{}",
                String::from_utf8_lossy(&output.stdout),
                String::from_utf8_lossy(&output.stderr)
            ),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => panic!("cannot run {installer}: {error}"),
        }
    }
    panic!(
        "the tests need {package} {version}. Install micromamba, mamba or conda, and they fetch it from conda-forge; \
         or name a folder with the programs in {FOLDER_VARIABLE} (see tests/README.md)"
    );
}
