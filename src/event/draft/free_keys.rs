//! Adds members to a map so that none hides another.

use std::io::Write;

use foldhash::HashSet;
use twox_hash::XxHash3_64;

use super::{Draft, EditError, Member};
use crate::event::PathPart;
use crate::event::msgpack::write;

/// The hashes of keys that are taken. A collision can only make a free key count as taken.
#[derive(Default)]
pub(super) struct Claims {
    hashes: HashSet<u64>,
    candidate: Vec<u8>,
}

impl Claims {
    /// Clearing costs the whole capacity, which one huge record must not leave to all the next.
    const KEPT_CAPACITY: usize = 1024;

    fn clear(&mut self) {
        self.hashes.clear();
        self.hashes.shrink_to(Self::KEPT_CAPACITY);
    }
}

fn claim(hashes: &mut HashSet<u64>, name: Option<&[u8]>) -> bool {
    name.is_none_or(|name| hashes.insert(XxHash3_64::oneshot(name)))
}

impl Draft<'_> {
    /// Counts the keys of the open map as taken, and no others.
    pub(crate) fn claim_own_keys(&mut self) {
        self.claims.clear();
        for position in self.level.first..self.members.len() {
            self.claim_key(self.members[position]);
        }
    }

    /// Tells whether the member's key was free. From now on it is taken.
    pub(crate) fn claim_key(&mut self, member: Member) -> bool {
        claim(&mut self.claims.hashes, self.pieces.name(member))
    }

    /// Of the members of the open map that share a key, the last keeps it, since lookups find that
    /// one. The others are renamed as in [`Self::merge_renaming`].
    pub(crate) fn rename_hidden_members(&mut self) -> Result<(), EditError> {
        self.claims.clear();
        let (mut hidden, mut kept) = (Vec::new(), self.members.len());
        for position in (self.level.first..self.members.len()).rev() {
            let member = self.members[position];
            if self.claim_key(member) {
                kept -= 1;
                self.members[kept] = member;
            } else {
                hidden.push(member);
            }
        }
        self.members.drain(self.level.first..kept);
        if hidden.is_empty() { Ok(()) } else { self.merge_renaming(&[], &mut hidden) }
    }

    /// Moves all of `new` to the end of the map at `way`, which is made if it is missing. Those
    /// whose key is taken come last, as `key_`, or else `key_2` and so on.
    pub(crate) fn merge_renaming(
        &mut self,
        way: &[PathPart],
        new: &mut Vec<Member>,
    ) -> Result<(), EditError> {
        self.descend(way, true, |draft| {
            draft.check_room(new)?;
            draft.level.is_changed |= !new.is_empty();
            draft.claim_own_keys();
            new.retain(|&member| {
                let is_free = draft.claim_key(member);
                draft.members.extend(is_free.then_some(member));
                !is_free
            });
            // One count serves all keys, so that no number is tried twice.
            let (Self { pieces, members, claims, .. }, mut number) = (draft, 1_usize);
            let Claims { hashes, candidate } = claims;
            for member in new.drain(..) {
                candidate.clear();
                candidate.extend_from_slice(pieces.name(member).unwrap_or_default());
                candidate.push(b'_');
                let stem = candidate.len();
                while !claim(hashes, Some(candidate)) {
                    number += 1;
                    candidate.truncate(stem);
                    _ = write!(candidate, "{number}");
                }
                let key = pieces.store(|out| write::str(out, &*candidate));
                members.push(Member { key, ..member });
            }
            Ok(())
        })
    }
}
