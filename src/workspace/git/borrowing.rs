//! A repository of a member's that borrows the user's objects, and follows their settings and refs.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::repo::Repo;
use super::split_at_nul;
use crate::os::fs::{self, Draft, Durability, MIB, write_error};
use crate::workspace::Git;

const SETTINGS_FILE: &str = "team-lead.config";
/// The user's refs as they were last copied.
const REFS_FILE: &str = "team-lead.refs";
/// Parts of `.git` that decide what a checkout holds or what a commit does.
const COPIED_FILES: [&str; 4] = ["shallow", "info/exclude", "info/attributes", "info/sparse-checkout"];
const COPIED_FOLDERS: [&str; 2] = ["git-crypt", "hooks"];
/// Settings that describe the user's own `.git`, or that name files in it.
const NOT_FOLLOWED: [&str; 11] = [
    "core.bare",
    "core.worktree",
    "core.repositoryformatversion",
    "core.splitindex",
    "core.fsmonitor",
    "extensions.",
    "include.",
    "includeif.",
    "index.",
    "lfs.storage",
    "maintenance.",
];
const OWN_SETTINGS: &str =
    "[core]\nfsync = objects,reference\nfsyncMethod = batch\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";

pub(super) struct Borrower<'a> {
    pub git: &'a Git,
    pub user: &'a Repo,
}

impl Borrower<'_> {
    /// Makes an empty repository in a folder that may hold files already.
    pub async fn init(&self) -> Result<()> {
        let format = format!("--object-format={}", self.user.object_format);
        self.git.run(&["init", "--quiet", "--template=", &format]).await?;
        // At the top, so that what the member sets comes later and wins.
        let own = std::fs::read(self.git.dir.join(".git/config"))?;
        let config = [format!("[include]\npath = {SETTINGS_FILE}\n").as_bytes(), &own].concat();
        self.write(&self.git.dir.join(".git/config"), &config)?;
        self.refresh().await
    }

    /// Also mends a repository whose lender has moved.
    pub async fn refresh(&self) -> Result<()> {
        let git_dir = self.git_dir().await?;
        let objects = self.user.git_dir.join("objects");
        self.write(
            &git_dir.join("objects/info/alternates"),
            &[objects.as_os_str().as_encoded_bytes(), b"\n"].concat(),
        )?;
        self.write(&git_dir.join(SETTINGS_FILE), self.settings().await?.as_bytes())?;

        // In a linked worktree of the user's, some of these are its own and some are shared.
        let mut arguments = vec!["rev-parse", "--path-format=absolute"];
        arguments.extend(COPIED_FILES.iter().flat_map(|part| ["--git-path", part]));
        let places = self.user.git.run(&arguments).await?;
        let files = places.lines().map(PathBuf::from).zip(COPIED_FILES);
        let folders = COPIED_FOLDERS.map(|part| (self.user.git_dir.join(part), part));
        for (from, part) in files.chain(folders) {
            // A link is the member's own choice.
            if !git_dir.join(part).is_symlink() {
                self.copy_files(&from, &git_dir.join(part))?;
            }
        }
        self.copy_refs(&git_dir).await
    }

    /// git may have moved a submodule's into that of the repository around it.
    async fn git_dir(&self) -> Result<PathBuf> {
        let dot_git = self.git.dir.join(".git");
        if dot_git.is_dir() {
            Ok(dot_git)
        } else {
            Ok(self.git.run(&["rev-parse", "--absolute-git-dir"]).await?.into())
        }
    }

    /// What the user's repository adds to the settings that hold everywhere, `includeIf` included.
    async fn settings(&self) -> Result<String> {
        let everywhere = self.user.git.clone().with("GIT_DIR", "/dev/null");
        let everywhere = everywhere.run_with_input(&["config", "--list", "-z"], b"").await?;
        let everywhere: HashSet<&[u8]> = split_at_nul(&everywhere).collect();
        let listed = self.user.git.run_with_input(&["config", "--list", "-z", "--show-scope"], b"").await?;

        let mut text = String::new();
        if !self.user.has_identity().await? {
            text += &format!("[user]\nname = {0}\nemail = {0}@team-lead.invalid\n", self.git.shell.member);
        }
        let mut fields = split_at_nul(&listed);
        while let (Some(scope), Some(entry)) = (fields.next(), fields.next()) {
            if matches!(scope, b"local" | b"worktree") || !everywhere.contains(entry) {
                text.extend(self.setting(&String::from_utf8_lossy(entry)));
            }
        }
        Ok(text + OWN_SETTINGS)
    }

    /// One entry of `git config --list`, as a config file has it.
    fn setting(&self, entry: &str) -> Option<String> {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        if NOT_FOLLOWED.iter().any(|start| key.starts_with(start)) {
            return None;
        }
        let (section, name) = key.rsplit_once('.')?;
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
            None => section.to_owned(),
        };
        let is_relative_remote =
            matches!(name, "url" | "pushurl") && (value.starts_with("../") || value.starts_with("./"));
        let value = if is_relative_remote {
            self.user.top.join(value).to_string_lossy().into_owned()
        } else {
            value.to_owned()
        };
        Some(format!("[{header}]\n{name} = {}\n", quoted(&value)))
    }

    /// The user's refs as they were last copied, a line of "NAME COMMIT" for each.
    pub fn copied_refs(&self) -> Result<String> {
        Ok(fs::read_text(&self.git.dir.join(".git").join(REFS_FILE), 256 * MIB)?.unwrap_or_default())
    }

    /// Applies what has changed among the user's refs, so that the member's own changes stay.
    async fn copy_refs(&self, git_dir: &Path) -> Result<()> {
        let format = "--format=%(if)%(symref)%(then)%(else)%(refname) %(objectname)%(end)";
        let now =
            self.user.git.run(&["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"]).await?;
        let before = fs::read_text(&git_dir.join(REFS_FILE), 256 * MIB)?.unwrap_or_default();
        let checked_out = self.git.branch().await?.map(|branch| format!("refs/heads/{branch}"));
        let is_copied = |name: &str| {
            (name == self.user.branches.main_ref || !name.starts_with("refs/heads/team/"))
                && checked_out.as_deref() != Some(name)
        };
        let parse = |list| -> HashMap<&str, &str> {
            str::lines(list)
                .filter_map(|line| line.split_once(' '))
                .filter(|(name, _)| is_copied(name))
                .collect()
        };
        let (old, new) = (parse(&before), parse(&now));

        let gone: String = old
            .keys()
            .filter(|name| !new.contains_key(*name))
            .map(|name| format!("delete {name}\n"))
            .collect();
        let moved = new.iter().filter(|(name, id)| old.get(*name) != Some(id));
        let moved: String = moved.map(|(name, id)| format!("update {name} {id}\n")).collect();
        // They are a convenience: a name that the member has taken, or a commit that is pruned already, stops nothing.
        let mut is_done = true;
        for orders in [gone, moved].iter().filter(|orders| !orders.is_empty()) {
            let update =
                ["-c", "core.fsync=none", "-c", "core.logAllRefUpdates=false", "update-ref", "--stdin"];
            is_done &= self.git.attempt(&update, orders.as_bytes()).await?.code == 0;
        }
        if is_done { self.write(&git_dir.join(REFS_FILE), now.as_bytes()) } else { Ok(()) }
    }

    /// A file, or the files of a folder, with their modes.
    fn copy_files(&self, from: &Path, to: &Path) -> Result<()> {
        let files =
            ignore::WalkBuilder::new(from).standard_filters(false).follow_links(true).build().flatten();
        for file in files.map(ignore::DirEntry::into_path).filter(|path| path.is_file()) {
            if file.extension().is_none_or(|extension| extension != "sample") {
                let copy: PathBuf = to.join(file.strip_prefix(from)?).components().collect();
                self.write(&copy, &fs::read_bytes(&file, 256 * MIB)?.unwrap_or_default())?;
                std::fs::set_permissions(&copy, file.metadata()?.permissions())
                    .map_err(|error| write_error(&copy, error))?;
            }
        }
        Ok(())
    }

    /// We write outside the sandbox, so a link that the member has made must not lead us elsewhere.
    fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        let dir = fs::resolve(path.parent().unwrap_or(path))?;
        let is_allowed = self.git.confinement.rules().is_none_or(|rules| rules.may_write(&dir));
        ensure!(is_allowed, "{} leads out of the checkout; remove the link", path.display());
        if !path.is_symlink() && fs::read_bytes(path, 256 * MIB)?.is_some_and(|old| old == content) {
            return Ok(());
        }
        fs::create_private_dir(&dir)?;
        fs::replace(path, content, Durability::Synced)
    }

    /// Git LFS finds the user's large files through the alternates. New ones have to go the other way.
    pub async fn return_large_files(&self) -> Result<()> {
        let from = self.git.dir.join(".git/lfs/objects");
        if !from.is_dir() {
            return Ok(());
        }
        let storage = self.user.git.ask(&["config", "--type=path", "lfs.storage"]).await?;
        let to = self.user.git_dir.join(storage.as_deref().unwrap_or("lfs")).join("objects");
        for file in ignore::WalkBuilder::new(&from).standard_filters(false).build().flatten() {
            let copy = to.join(file.path().strip_prefix(&from)?);
            if file.file_type().is_some_and(|kind| kind.is_file()) && !copy.exists() {
                std::fs::create_dir_all(copy.parent().unwrap_or(&to))
                    .map_err(|error| write_error(&copy, error))?;
                Draft::write(&copy, fs::open_regular(file.path())?, Durability::Synced)?.commit()?;
            }
        }
        Ok(())
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
