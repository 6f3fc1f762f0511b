//! Tagged messages between two ranks of a node. Each is one stream, and has no plan and no number in its group.

use allround_plan::Rank;

use super::entry::Phase;
use super::executor::Executor;
use super::group::{Group, mix};
use crate::engine::call::{Buffer, Outcome};
use crate::engine::message::{Announcement, Kind, Label, Wanted};
use crate::engine::transport::Local;

impl<L: Local> Executor<L> {
    /// Gives the entry that sends the buffer, which must stay valid until that is done.
    pub fn send(&mut self, group: &Group, to: Rank, tag: u32, buffer: Buffer) -> usize {
        let id = self.enter_message(buffer);
        self.messages_sent += 1;
        let key = mix(!u64::from(group.members[group.rank as usize])).wrapping_add(self.messages_sent);
        let label = Label { key, signature: tag, number: 0 };
        self.tags
            .send(id, Announcement { peer: group.members[to as usize], group: group.id, source: group.rank, label });
        id
    }

    /// Gives the entry that fills the buffer, which must stay valid until that is done.
    pub fn receive(&mut self, group: &Group, source: Option<Rank>, tag: u32, buffer: Buffer) -> usize {
        let id = self.enter_message(buffer);
        let wanted = Wanted { group: group.id, members: group.members.clone(), rank: group.rank, source, tag };
        if let Some(message) = self.tags.receive(id, wanted) {
            self.open_message(id, message, false);
        }
        id
    }

    fn enter_message(&mut self, buffer: Buffer) -> usize {
        let id = self.enter();
        self.entries[id].phase = Phase::Unmatched(buffer);
        id
    }

    pub(super) fn open_message(&mut self, id: usize, message: Announcement, sends: bool) {
        let (entry, window) = (&mut self.entries[id], self.port.links.node.depth());
        entry.keys.push(message.label.key);
        entry.result = Ok(Outcome { short: None, source: (!sends).then_some(message.source) });
        self.matching.open(message.label.key, id);
        self.bind(id, |operation, entry| {
            let Phase::Unmatched(buffer) = &entry.phase else { unreachable!("a message is matched once") };
            operation.bind_message(buffer.clone(), (message.peer, message.label), sends, window);
        });
    }

    /// Announces sends, and takes the announcements that are at the head of a channel. A collective's messages stay
    /// where they are.
    pub(super) fn sweep_tagged(&mut self) -> bool {
        let mut moved = false;
        while let Some((id, message)) = self.tags.announce(&mut self.port.links) {
            self.open_message(id, message, true);
            moved = true;
        }
        loop {
            let node = &mut self.port.links.node;
            let announces = |peer: &u32| node.peek(*peer).is_some_and(|it| Kind::of(&it.envelope) == Kind::ANNOUNCE);
            let Some(peer) = self.tags.sources().find(announces) else { return moved };
            moved |= self.pull(peer, None) == Ok(true);
        }
    }
}
