//! The store by itself, with no git and no member.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::committed::Committed;
use super::*;
use crate::config::Keys;
use crate::os::lock;
use crate::text::Digest;

struct Folder {
    store: Snapshots,
    temp: tempfile::TempDir,
}

impl Folder {
    fn new() -> Self {
        let temp = tempfile::tempdir().unwrap();
        let (root, state) = (temp.path().join("project"), temp.path().join("states/team"));
        std::fs::create_dir_all(&root).unwrap();
        std::fs::create_dir_all(&state).unwrap();
        Self { store: Snapshots::new(&root, &state), temp }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.store.root.join(path)
    }

    fn write(&self, path: &str, content: &str) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
    }

    fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    fn take(&self) -> SnapshotWriter {
        let mut writer = self.store.writer(
            lock::hold(&self.store.prepare_lock().unwrap(), lock::PATIENCE).unwrap(),
            Keys::default(),
        );
        writer.take("test").unwrap();
        writer
    }

    /// Has `name` do `act` as the command `text`, and returns the paths that vanished.
    fn command(&self, name: &str, text: &str, act: impl FnOnce()) -> Vec<String> {
        let id = self.take().open(author(name), Activity::Command, text, None).unwrap();
        act();
        let mut writer = self.take();
        let command = writer.commands().iter().find(|command| command.id == id).unwrap().clone();
        let overwrites = writer.overwrites(&command).unwrap();
        let loss = writer.record_loss(&command, overwrites, &Committed::default()).unwrap();
        writer.close(id).unwrap();
        loss.into_iter().flat_map(|loss| loss.files).map(|file| file.path).collect()
    }

    fn last_author(&self, path: &str) -> String {
        self.take().index.contributions_to(path).last().unwrap().author.name.to_string()
    }

    fn restore(&self, number: u64, path: &str) -> restore::Restored {
        self.take().restore(number, &[path.into()]).unwrap()
    }
}

fn author(name: &str) -> Author {
    Author { name: name.parse().unwrap(), task: Some(1), work: name.into() }
}

#[test]
fn only_a_change_makes_a_snapshot_even_one_within_a_tick() {
    let folder = Folder::new();
    folder.write("a", "1");
    assert_eq!(folder.take().last(), 1);
    assert_eq!(folder.take().last(), 1);
    folder.write("a", "2");
    assert_eq!(folder.take().last(), 2);
}

#[test]
fn going_back_over_anothers_change_is_a_loss_and_an_edit_is_not() {
    let folder = Folder::new();
    folder.write("a", "old");
    assert!(folder.command("alice", "edit", || folder.write("a", "alice")).is_empty());
    assert!(folder.command("bob", "edit", || folder.write("a", "bob")).is_empty());
    assert!(folder.command("bob", "undo", || folder.write("a", "alice")).is_empty());
    assert_eq!(folder.command("bob", "undo", || folder.write("a", "old")), ["a"]);
    assert!(folder.command("carol", "mend", || folder.write("a", "alice")).is_empty());
    assert_eq!(folder.command("carol", "undo", || folder.write("a", "old")), ["a"]);
}

#[test]
fn a_file_that_becomes_ignored_has_not_vanished() {
    let folder = Folder::new();
    folder.write("a.log", "kept");
    assert!(folder.command("alice", "tidy", || folder.write(".gitignore", "*.log")).is_empty());
}

#[test]
fn links_and_modes_come_back() {
    let folder = Folder::new();
    folder.write("bin/run", "#!/bin/sh");
    std::fs::set_permissions(folder.path("bin/run"), PermissionsExt::from_mode(0o750)).unwrap();
    symlink("/nowhere", folder.path("bin/link")).unwrap();
    folder.take();
    std::fs::remove_dir_all(folder.path("bin")).unwrap();

    folder.restore(1, "bin");

    assert_eq!(folder.path("bin/run").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(folder.path("bin/link").read_link().unwrap(), Path::new("/nowhere"));
}

#[test]
fn a_file_that_becomes_a_link_is_deleted_and_made_anew_in_a_patch() {
    let folder = Folder::new();
    folder.write("a", "text\n");
    folder.command("alice", "ln -sf b a", || {
        std::fs::remove_file(folder.path("a")).unwrap();
        symlink("b", folder.path("a")).unwrap();
    });

    let patch = String::from_utf8(folder.store.patch(&folder.store.edits_of("alice")).unwrap()).unwrap();

    let modes: Vec<&str> = patch.lines().filter(|line| line.contains(" mode ")).collect();
    assert_eq!(modes, ["deleted file mode 100644", "new file mode 120000"]);
}

#[test]
fn a_restore_writes_through_no_link() {
    let folder = Folder::new();
    let outside = folder.temp.path().join("outside");
    std::fs::create_dir(&outside).unwrap();
    folder.write("dir/a", "a");
    folder.write("b", "b");
    folder.take();
    std::fs::remove_dir_all(folder.path("dir")).unwrap();
    std::fs::remove_file(folder.path("b")).unwrap();
    symlink(&outside, folder.path("dir")).unwrap();
    symlink(outside.join("b"), folder.path("b")).unwrap();

    let restored = folder.restore(1, "");

    assert_eq!(restored.written, ["b"]);
    assert!(format!("{:#}", restored.failures[0]).contains("dir is now a link"));
    assert_eq!(outside.read_dir().unwrap().count(), 0);
}

#[test]
fn a_damaged_copy_is_not_restored() {
    let folder = Folder::new();
    folder.write("a", "one");
    let hash = folder.take().index.version("a").unwrap().hash;
    std::fs::write(folder.store.dir.join(format!("objects/{hash}")), "two").unwrap();
    folder.write("a", "present");

    let restored = folder.restore(1, "a");

    assert!(format!("{:#}", restored.failures[0]).contains("damaged"));
    assert_eq!(folder.read("a"), "present");
}

#[test]
fn a_damaged_index_starts_again_with_new_numbers() {
    let folder = Folder::new();
    folder.take();
    std::fs::write(folder.store.dir.join("index.json"), "").unwrap();
    let writer = folder.take();
    assert_eq!((writer.last(), writer.notices.len()), (2, 1));
}

#[test]
fn too_many_files_turn_snapshots_off_and_that_is_said_once() {
    let mut folder = Folder::new();
    folder.store.limits.files = 1;
    folder.write("a", "");
    folder.write("b", "");
    assert!(folder.take().notices[0].contains("snapshots are off"));
    assert!(folder.take().notices.is_empty());
    assert!(folder.store.are_paused());

    std::fs::remove_file(folder.path("b")).unwrap();
    assert_eq!(folder.take().last(), 1);
    assert!(!folder.store.are_paused());
}

#[test]
fn a_full_store_drops_its_oldest_snapshots_and_keeps_the_rest_whole() {
    let mut folder = Folder::new();
    folder.store.limits.stored_bytes = 100;
    for version in 1..=30 {
        folder.write("a", &format!("{version:10}"));
        folder.take();
    }
    assert!(folder.store.dir.join("objects").read_dir().unwrap().count() <= 10);
    let oldest = folder.store.newest(100).unwrap().next().unwrap();
    assert!(folder.store.read(oldest - 1).is_err());
    folder.restore(oldest, "a");
    assert_eq!(folder.read("a"), format!("{oldest:10}"));
}

#[test]
fn a_tasks_changes_are_known_without_the_lock_and_stay_out_of_the_index() {
    let folder = Folder::new();
    folder.command("reader", "ls", || assert!(folder.store.may_have_changed_files("reader")));
    folder.command("writer", "edit", || folder.write("a", "1"));
    assert!(!folder.store.may_have_changed_files("reader"));
    assert!(folder.store.may_have_changed_files("writer"));
    assert_eq!(folder.take().files_changed_by("writer", [].into()), [Path::new("a")]);

    folder.command("writer", "rm a", || std::fs::remove_file(folder.path("a")).unwrap());

    assert!(folder.take().files_changed_by("writer", [].into()).is_empty());
    assert!(!std::fs::read_to_string(folder.store.dir.join("index.json")).unwrap().contains("writer"));
}

#[test]
fn a_scan_on_several_threads_finds_the_same_files() {
    let folder = Folder::new();
    (0..2100).for_each(|number| folder.write(&format!("{}/{number}", number % 30), ""));
    folder.write(".gitignore", "*.log");
    folder.take();
    folder.write("0/0", "changed");
    folder.write("1/a.log", "ignored");
    assert_eq!(folder.take().index.files.len(), 2101);
    assert_eq!(folder.store.read(2).unwrap().changes.len(), 1);
}

#[test]
fn a_file_that_comes_into_view_was_not_absent_before() {
    let mut folder = Folder::new();
    folder.store.limits.file_bytes = 20;
    folder.write("sub/.ignore", "/hidden/");
    folder.write("sub/hidden/a", "a");
    folder.write("large", &"x".repeat(21));
    folder.take();
    folder.write("sub/.ignore", "");
    folder.write("large", "small");
    folder.write("new", "new");

    for path in ["sub/hidden/a", "large", "new"] {
        folder.restore(1, path);
    }

    assert_eq!(["sub/hidden/a", "large", "new"].map(|path| folder.read(path)), ["a", "small", ""]);
}

#[test]
fn of_two_commands_the_one_that_points_closer_at_a_file_has_changed_it() {
    let closest_first =
        ["mkdir -p src; echo x >>'src/a b.rs'", "cat 'src/a b.rs'", "wc src/*.rs 2>&1", "ls src", "make"];
    for pair in closest_first.windows(2) {
        for order in [[("closer", pair[0]), ("other", pair[1])], [("other", pair[1]), ("closer", pair[0])]] {
            let folder = Folder::new();
            for (name, text) in order {
                folder.take().open(author(name), Activity::Command, text, None).unwrap();
            }
            folder.write("src/a b.rs", "x");
            assert_eq!(folder.last_author("src/a b.rs"), "closer", "{order:?}");
        }
    }
}

#[test]
fn a_write_that_a_command_undoes_at_once_is_known_to_be_lost_and_not_blamed_for_that() {
    // The command, what the file holds as the write's second snapshot is taken, and whose work that is.
    for (text, left, owner) in [
        ("git reset --hard", Some("new"), "writer"),
        ("fmt --watch", Some("new, formatted"), "writer"),
        ("git reset --hard", Some("committed"), "other"),
        ("git clean -f", None, "other"),
    ] {
        let folder = Folder::new();
        folder.write("a", "the user's");
        let mut writer = folder.take();
        writer.open(author("other"), Activity::Command, text, None).unwrap();
        let id = writer.open(author("writer"), Activity::Write(["a".into()].into()), "", None).unwrap();
        match left {
            Some(content) => folder.write("a", content),
            None => std::fs::remove_file(folder.path("a")).unwrap(),
        }
        assert_eq!(writer.close_write(id, "a", Some(Digest::of("new"))).unwrap(), owner == "writer");
        drop(writer);
        assert_eq!(folder.last_author("a"), owner, "{text}: {left:?}");
    }
}

#[test]
fn a_file_that_is_only_watched_or_read_is_changed_by_who_works_on_its_folder() {
    for (activity, text, changing) in [
        (Activity::Job(1), "node --watch src/a.js", "prettier --write src"),
        (Activity::Command, "cat src/a.js", "git restore src"),
    ] {
        let folder = Folder::new();
        folder.take().open(author("reader"), activity, text, None).unwrap();
        folder.command("writer", changing, || folder.write("src/a.js", "x"));
        assert_eq!(folder.last_author("src/a.js"), "writer", "{text}");
    }
}
