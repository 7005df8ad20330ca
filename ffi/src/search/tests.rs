use tempfile::TempDir;

use super::*;

/// A machine that has these files, and these variables with `@` for its root.
fn machine(os: Os, files: &[&str], variables: &[(&str, &str)]) -> (TempDir, Search) {
    let folder = TempDir::new().unwrap();
    let root = folder.path().to_owned();
    store::create(&root.join("store")).unwrap();
    for file in files.iter().map(|file| root.join(file)) {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, "").unwrap();
    }
    let value = |list: &str| {
        let entries = list.split(':').map(|it| it.replace('@', root.to_str().unwrap()));
        env::join_paths(entries).unwrap()
    };
    let variables = variables.iter().map(|(name, list)| (name.into(), value(list))).collect();
    (
        folder,
        Search {
            os,
            variables,
            stores: vec![root.join("store")],
            own_sites: vec![root.join("site")],
            root,
        },
    )
}

/// Each of the `folders` holds a library, and they are searched in just that order.
#[track_caller]
fn assert_order(os: Os, folders: &[&str], programs: &[&str], variables: &[(&str, &str)]) {
    let files: Vec<_> = folders.iter().map(|folder| format!("{folder}/library")).collect();
    let files: Vec<_> = files.iter().map(String::as_str).chain(programs.iter().copied()).collect();
    let (root, search) = machine(os, &files, variables);
    let found = search.libraries().into_iter().map(|place| match place {
        Place::Folder(folder) => folder,
        Place::Loader => root.path().join("(loader)"),
    });
    let found: Vec<_> = found.filter(|folder| folder.join("library").exists()).collect();
    assert_eq!(found, folders.iter().map(|it| root.path().join(it)).collect::<Vec<_>>());
}

#[cfg(target_arch = "x86_64")]
#[test]
fn linux_is_searched_from_the_most_deliberate_place_to_the_least() {
    let folders = [
        "chosen",
        "target/nvidia/cu13/lib",
        "store/cu13/cudnn/nvidia/cudnn/lib",
        "store/cu12/nvrtc/nvidia/cuda_nvrtc/lib",
        "toolkit/lib64",
        "conda/lib",
        "conda/targets/x86_64-linux/lib",
        "(loader)",
        "module/lib64",
        "usr/local/cuda/lib64",
        "usr/local/cuda-12.10/lib64",
        "usr/local/cuda-12.9/lib64",
        "site/nvidia/cu13/lib",
        "venv/lib/python3.12/site-packages/nvidia/cu13/lib",
        "venv/lib/python3.12/site-packages/nvidia/cublas/lib",
        "conda/lib/python3.11/site-packages/nvidia/cufft/lib",
        "inactive/lib/python3.12/site-packages/nvidia/cudnn/lib",
        "pyenv/versions/3.11.7/lib/python3.11/site-packages/nvidia/cu13/lib",
        "home/.local/lib/python3.10/site-packages/nvidia/cu13/lib",
        "usr/local/lib/python3.12/dist-packages/nvidia/cu13/lib",
    ];
    let variables = [
        ("KERNWEAVE_LIBRARY_PATH", "@/chosen:@/target"),
        ("CUDA_HOME", "@/toolkit"),
        ("CONDA_PREFIX", "@/conda"),
        ("VIRTUAL_ENV", "@/venv"),
        ("HOME", "@/home"),
        ("PATH", "@/inactive/bin:@/module/bin:@/pyenv/shims"),
    ];
    let programs = ["inactive/bin/python3", "module/bin/nvcc", "pyenv/shims/python"];
    assert_order(Os::Linux, &folders, &programs, &variables);
}

#[test]
fn so_is_windows() {
    let folders = [
        "store/cu13/nvrtc/nvidia/cu13/bin/x86_64",
        "toolkit/bin/x64",
        "toolkit/bin",
        "conda/Library/bin",
        "(loader)",
        "listed",
        "programs/NVIDIA GPU Computing Toolkit/CUDA/v13.0/bin/x64",
        "programs/NVIDIA GPU Computing Toolkit/CUDA/v12.9/bin",
        "venv/Lib/site-packages/nvidia/cuda_nvrtc/bin",
        "python/Lib/site-packages/nvidia/cudnn/bin",
        "roaming/Python/Python312/site-packages/nvidia/cu13/bin/x86_64",
    ];
    let variables = [
        ("CUDA_PATH", "@/toolkit"),
        ("CONDA_PREFIX", "@/conda"),
        ("VIRTUAL_ENV", "@/venv"),
        ("PROGRAMFILES", "@/programs"),
        ("APPDATA", "@/roaming"),
        ("Path", "@/listed:@/python"),
    ];
    assert_order(Os::Windows, &folders, &["python/python.exe"], &variables);
}

#[test]
fn so_is_macos() {
    let folders = ["chosen", "conda/lib", "(loader)", "opt/homebrew/lib", "usr/local/lib"];
    let variables = [("KERNWEAVE_LIBRARY_PATH", "@/chosen"), ("CONDA_PREFIX", "@/conda")];
    assert_order(Os::Mac, &folders, &[], &variables);
}

#[test]
fn the_working_directory_is_not_searched_by_accident() {
    let relative = ["CUDA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV", "HOME", "PYTHONPATH", "PATH"];
    let variables = [&relative.map(|name| (name, "."))[..], &[("KERNWEAVE_LIBRARY_PATH", ":")]];
    for os in [Os::Linux, Os::Mac, Os::Windows] {
        let (_root, search) = machine(os, &[], &variables.concat());
        assert_eq!(search.libraries(), [Place::Loader]);
        assert!(search.headers().is_empty());
    }
}

#[test]
fn headers_are_found_beside_a_chosen_folder_and_in_wheels() {
    let folders = [
        "wheel/include/cccl",
        "wheel/include",
        "store/cu12/cutlass/cutlass_library/source/include",
        "store/cu12/nvrtc/nvidia/cuda_cccl/include",
    ];
    let files = folders.map(|folder| format!("{folder}/header.h"));
    for (os, chosen) in [(Os::Linux, "@/wheel/lib"), (Os::Windows, "@/wheel/bin/x86_64")] {
        let variables = [("KERNWEAVE_LIBRARY_PATH", chosen)];
        let (root, search) = machine(os, &files.each_ref().map(String::as_str), &variables);
        assert_eq!(search.headers(), folders.map(|folder| root.path().join(folder)));
    }
}

#[cfg(unix)]
#[test]
fn a_store_that_others_can_write_is_not_searched() {
    use std::os::unix::fs::PermissionsExt;

    let (_root, search) = machine(Os::Linux, &["store/cu13/nvrtc/nvidia/cu13/lib/library"], &[]);
    assert_eq!(search.libraries().len(), 2);
    std::fs::set_permissions(&search.stores[0], PermissionsExt::from_mode(0o777)).unwrap();
    assert_eq!(search.libraries(), [Place::Loader]);
}
