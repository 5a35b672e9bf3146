//! What each toolchain needs outside a project: its caches, its registries, its variables.

use std::path::{Path, PathBuf};

use crate::config::variable;

pub struct Toolchain {
    /// One of these on the `PATH`, or a manifest in the project, says that it is used.
    programs: &'static [&'static str],
    pub manifests: &'static [&'static str],
    /// The variable that moves its folder, and where that is without it.
    home: (&'static str, &'static str),
    /// Downloads and state in that folder, and where it can be helped no settings or programs that the
    /// user runs. A name that ends in `/` is a folder, and the empty name the whole.
    caches: &'static [&'static str],
    /// What an install writes at a monorepo's top, which is the highest folder with one of these or a manifest.
    pub lock_files: &'static [&'static str],
    pub dependencies: &'static [&'static str],
    pub registries: &'static [&'static str],
    /// Files in its folder that hold tokens, each with what `strict` shows in its place.
    credentials: &'static [(&'static str, &'static str)],
}

const NONE: Toolchain = Toolchain {
    programs: &[],
    manifests: &[],
    home: ("", ""),
    caches: &[],
    lock_files: &[],
    dependencies: &[],
    registries: &[],
    credentials: &[],
};

pub const TOOLCHAINS: &[Toolchain] = &[
    // pip, uv, Poetry, Yarn 1, Go's builds, Deno, corepack, ccache and most others.
    Toolchain { programs: &["sh"], home: ("XDG_CACHE_HOME", ".cache"), caches: &[""], ..NONE },
    Toolchain {
        programs: &["cargo"],
        manifests: &["Cargo.toml"],
        home: ("CARGO_HOME", ".cargo"),
        caches: &["registry/", "git/", ".package-cache", ".package-cache-mutate", ".global-cache"],
        lock_files: &["Cargo.lock"],
        dependencies: &["target"],
        registries: &["crates.io", "index.crates.io", "static.crates.io"],
        credentials: &[("credentials.toml", ""), ("credentials", "")],
    },
    Toolchain {
        programs: &["npm"],
        manifests: &["package.json"],
        home: ("npm_config_cache", ".npm"),
        caches: &[""],
        lock_files: &["package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"],
        dependencies: &["node_modules"],
        registries: &["registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"],
        ..NONE
    },
    // pnpm picks its store by trying to link a file to `tmp` there.
    Toolchain {
        programs: &["pnpm"],
        manifests: &["pnpm-lock.yaml", "pnpm-workspace.yaml"],
        home: ("XDG_DATA_HOME", ".local/share"),
        caches: &["pnpm/", "pnpm/store/"],
        ..NONE
    },
    Toolchain { home: ("PNPM_HOME", ""), caches: &["", "store/"], ..NONE },
    Toolchain { programs: &["pnpm"], home: ("XDG_STATE_HOME", ".local/state"), caches: &["pnpm/"], ..NONE },
    Toolchain {
        manifests: &[".yarnrc.yml"],
        home: ("YARN_GLOBAL_FOLDER", ".yarn/berry"),
        caches: &[""],
        ..NONE
    },
    Toolchain { programs: &["yarn"], home: ("YARN_CACHE_FOLDER", ""), caches: &[""], ..NONE },
    // Where root's Yarn 1 keeps it.
    Toolchain { home: ("", "/usr/local/share/.cache/yarn"), caches: &[""], ..NONE },
    Toolchain { programs: &["bun"], home: ("BUN_INSTALL", ".bun"), caches: &["install/cache/"], ..NONE },
    Toolchain {
        manifests: &["pyproject.toml"],
        home: ("PIP_CACHE_DIR", ""),
        caches: &[""],
        lock_files: &["uv.lock"],
        dependencies: &[".venv"],
        registries: &["pypi.org", "files.pythonhosted.org"],
        ..NONE
    },
    // `uvx` locks the folder of installed tools, even for one that it only runs.
    Toolchain {
        programs: &["uv"],
        home: ("XDG_DATA_HOME", ".local/share"),
        caches: &["uv/tools/", "uv/python/"],
        credentials: &[("uv/credentials/credentials.toml", "")],
        ..NONE
    },
    Toolchain { home: ("UV_CACHE_DIR", ""), caches: &[""], ..NONE },
    Toolchain { home: ("UV_TOOL_DIR", ""), caches: &[""], ..NONE },
    Toolchain {
        programs: &["go"],
        manifests: &["go.mod"],
        home: ("GOPATH", "go"),
        caches: &["pkg/"],
        lock_files: &["go.work.sum"],
        registries: &["proxy.golang.org", "sum.golang.org"],
        ..NONE
    },
    Toolchain { home: ("GOMODCACHE", ""), caches: &[""], ..NONE },
    Toolchain { home: ("GOCACHE", ""), caches: &[""], ..NONE },
    Toolchain {
        programs: &["mvn"],
        manifests: &["pom.xml"],
        home: ("MAVEN_USER_HOME", ".m2"),
        caches: &["repository/", "wrapper/"],
        registries: &["repo.maven.apache.org", "repo1.maven.org"],
        credentials: &[("settings.xml", "<settings/>\n"), ("settings-security.xml", "<settingsSecurity/>\n")],
        ..NONE
    },
    Toolchain {
        programs: &["gradle"],
        manifests: &["gradlew", "build.gradle", "build.gradle.kts"],
        home: ("GRADLE_USER_HOME", ".gradle"),
        caches: &[
            "caches/",
            "wrapper/",
            "daemon/",
            "native/",
            "jdks/",
            "notifications/",
            "workers/",
            "kotlin-profile/",
            "android/",
            ".tmp/",
        ],
        registries: &["services.gradle.org", "plugins.gradle.org", "plugins-artifacts.gradle.org"],
        credentials: &[("gradle.properties", "")],
        ..NONE
    },
    Toolchain {
        manifests: &["Gemfile"],
        home: ("BUNDLE_USER_HOME", ".bundle"),
        caches: &["cache/"],
        registries: &["rubygems.org", "index.rubygems.org"],
        credentials: &[("config", "")],
        ..NONE
    },
    Toolchain {
        programs: &["dotnet"],
        home: ("NUGET_PACKAGES", ".nuget/packages"),
        caches: &[""],
        registries: &["api.nuget.org"],
        ..NONE
    },
];

impl Toolchain {
    fn home(&self) -> Option<PathBuf> {
        let (name, default) = self.home;
        // GOPATH is a list, and downloads go to its first folder.
        let named = variable(name).and_then(|list| std::env::split_paths(&list).next());
        let usual = || std::env::home_dir().filter(|_| !default.is_empty()).map(|home| home.join(default));
        named.filter(|dir| dir.is_absolute()).or_else(usual)
    }

    /// Nobody gets a `~/.gradle` for a toolchain that they do not have.
    fn is_used(&self, home: &Path, workspace: &Path) -> bool {
        let (name, default) = self.home;
        let path = variable("PATH").unwrap_or_default();
        let is_installed = |program| std::env::split_paths(&path).any(|dir| dir.join(program).exists());
        default.is_empty()
            || (!name.starts_with("XDG_") && home.exists())
            || self.manifests.iter().any(|manifest| workspace.join(manifest).exists())
            || self.programs.iter().any(is_installed)
    }
}

/// A rule needs something to hold on to, and a command could not create these itself, so this does.
pub fn caches(workspace: &Path) -> Vec<PathBuf> {
    let mut places = Vec::new();
    for (toolchain, home) in TOOLCHAINS.iter().filter_map(|toolchain| Some((toolchain, toolchain.home()?))) {
        for name in toolchain.caches {
            let place = home.join(name);
            if !place.exists() && toolchain.is_used(&home, workspace) {
                let _ = match name.is_empty() || name.ends_with('/') {
                    true => std::fs::create_dir_all(&place),
                    false => std::fs::File::create_new(&place).map(drop),
                };
            }
            places.push(place);
        }
    }
    places
}

pub fn credentials() -> impl Iterator<Item = (PathBuf, &'static str)> {
    TOOLCHAINS.iter().flat_map(|toolchain| {
        toolchain
            .credentials
            .iter()
            .filter_map(|(name, stand_in)| Some((toolchain.home()?.join(name), *stand_in)))
    })
}

pub fn registries() -> impl Iterator<Item = &'static str> {
    TOOLCHAINS.iter().flat_map(|toolchain| toolchain.registries).copied()
}

/// The names, or patterns, of the files that say what a project depends on.
pub fn dependency_files() -> impl Iterator<Item = &'static str> {
    let known =
        TOOLCHAINS.iter().flat_map(|toolchain| toolchain.manifests.iter().chain(toolchain.lock_files));
    known.copied().chain(["requirements*.txt", "setup.py", "setup.cfg", "*.lock"])
}

pub fn is_home_variable(name: &str) -> bool {
    TOOLCHAINS.iter().any(|toolchain| toolchain.home.0 == name)
}
