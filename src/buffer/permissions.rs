//! Who may use what is created in the data directory.
//!
//! It is private to the user, unless the folder that it is created in is shared with a group. Then
//! that group gets the user's own rights, whatever the umask. Other users never get any.
//!
//! The kubelet shares a volume with `fsGroup` by giving every file to the group and every folder
//! the setgid bit. With `fsGroupChangePolicy: OnRootMismatch` it does so only once, so a later
//! user id can open only what has been shared since its creation. Nothing that exists is changed:
//! it may be another user's, or have been closed on purpose.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::process::{getegid, geteuid, getgroups};

const SETGID: u32 = 0o2000;
const STICKY: u32 = 0o1000;
const ROOT: u32 = 0;

struct Identity {
    user: u32,
    groups: Vec<u32>,
}

impl Identity {
    fn current() -> io::Result<Self> {
        let mut groups: Vec<_> =
            [getegid()].into_iter().chain(getgroups()?).map(|group| group.as_raw()).collect();
        groups.dedup();
        Ok(Self { user: geteuid().as_raw(), groups })
    }

    /// Whether a folder with this owner, group and mode is shared with its group.
    fn shares(&self, owner: u32, group: u32, mode: u32) -> bool {
        let is_member = self.groups.contains(&group);
        let is_meant = match (self.user, mode & SETGID != 0) {
            // Debian's /var/local is 2775, for a group that is not meant to read logs.
            (ROOT, true) => is_member || mode & 0o007 == 0,
            (ROOT, false) => false,
            (_, true) => is_member,
            // A volume that its driver has opened to the group, and left at that.
            (_, false) => is_member && owner == ROOT,
        };
        is_meant && mode & (STICKY | 0o070) == 0o070
    }
}

/// Hands on the rights of its folder to `created`, which is at `path` and still private.
pub fn inherit(created: &File, path: &Path) -> io::Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    let (folder, own, identity) = (folder.metadata()?, created.metadata()?, Identity::current()?);
    // A file system that fixes owners and modes by mount options may refuse to change them.
    if own.uid() != identity.user {
        return Ok(());
    }
    // What a command under `sudo` leaves must not lock the server out.
    if identity.user == ROOT && folder.uid() != ROOT && is_in_queues_of(folder.uid(), path) {
        fchown(created, Some(folder.uid()), None)?;
    }
    let mode = if own.is_dir() { SETGID | 0o770 } else { 0o660 };
    if identity.shares(folder.uid(), folder.gid(), folder.mode()) {
        if own.gid() != folder.gid() {
            fchown(created, None, Some(folder.gid()))?;
        }
        if own.mode() & mode != mode {
            created.set_permissions(Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

/// Whether `path` is in a data directory whose queues belong to `user`. None has anything deeper
/// than `queues/NAME/FILE`.
fn is_in_queues_of(user: u32, path: &Path) -> bool {
    let queues = |root: &Path| root.join(super::QUEUES).symlink_metadata().ok();
    path.ancestors().skip(1).take(3).filter_map(queues).any(|queues| queues.uid() == user)
}

/// Adds to a refusal whose file is in the way, and who was refused.
pub fn explain(error: io::Error, path: &Path) -> io::Error {
    if error.kind() != io::ErrorKind::PermissionDenied {
        return error;
    }
    let visible = path.ancestors().find_map(|path| Some((path.display(), path.metadata().ok()?)));
    let (Some((obstacle, found)), Ok(Identity { user, groups })) = (visible, Identity::current())
    else {
        return error;
    };
    let message = format!(
        "{error}: {obstacle} belongs to {}:{} with mode {:o}, and this is user {user} with the groups \
         {groups:?}; run as its owner, or share it with a group (in Kubernetes, set fsGroup, and \
         fsGroupChangePolicy: Always for one start)",
        found.uid(),
        found.gid(),
        found.mode() & 0o7777,
    );
    io::Error::new(error.kind(), message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_was_opened_to_a_group_on_purpose_is_shared() {
        for (what, user, (owner, group, mode), expected) in [
            ("fsGroup on ext4", 1000, (0, 50, 0o2775), true),
            ("fsGroup on an emptyDir", 1000, (0, 50, 0o2777), true),
            ("an earlier user's folder", 1000, (999, 50, 0o2770), true),
            ("a driver's volume without setgid", 1000, (0, 50, 0o770), true),
            ("sudo in a shared directory", 0, (999, 60, 0o2770), true),
            ("a home folder under umask 002", 1000, (1000, 50, 0o775), false),
            ("a colleague's", 1000, (999, 50, 0o775), false),
            ("a group that may only read", 1000, (1000, 50, 0o2750), false),
            ("closed on purpose", 1000, (1000, 50, 0o2700), false),
            ("a foreign group", 1000, (1000, 60, 0o2770), false),
            ("/tmp", 1000, (0, 50, 0o1777), false),
            ("/var/local", 0, (0, 60, 0o2775), false),
            ("root under umask 002", 0, (0, 50, 0o775), false),
        ] {
            let identity = Identity { user, groups: vec![user, 50] };
            assert_eq!(identity.shares(owner, group, mode), expected, "{what}");
        }
    }
}
