//! What is written once and then referred to: texts, modules, sites and communicators.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::frames::LiveFrame;
use super::mapping::store;
use super::modules::locate;
use super::tables::Tables;
use crate::format::{
    MAX_NAME, MAX_RUNS, MAX_TEXT, Section, communicator, cut, halves, pack_members, site, split, text_words,
};
use crate::stacks::layout::CALLER_SHIFT;
use crate::{CommunicatorRef, Members, Module, Series, Site};

/// The first communicators keep their records for good, so that rows can name them. Later ones share the rest.
pub(crate) const LABELLED_COMMUNICATORS: usize = 512;

#[derive(Default)]
pub(crate) struct Catalog {
    pub program: PathBuf,
    texts: BTreeMap<Vec<u8>, u32>,
    name_words: usize,
    modules: BTreeMap<u64, usize>,
    /// The module of each page of code, and what the loader has added to its addresses.
    pages: BTreeMap<u64, (usize, u64)>,
    sites: BTreeMap<[u64; 2], u16>,
    free_communicators: Vec<u16>,
    /// The members of recent communicators, the latest first, with their texts. Programs make the same ones again and again.
    recent_members: Vec<(Box<[u32]>, u32)>,
}

impl Catalog {
    /// 0 if the text is empty or there is no room.
    pub fn text(&mut self, tables: &Tables, bytes: &[u8]) -> u32 {
        if bytes.is_empty() {
            return 0;
        }
        if let Some(known) = self.texts.get(bytes) {
            return *known;
        }
        let start = tables.used(Section::Text);
        let end = start + text_words(bytes).count();
        let Some(room) = tables.text.get(start..end) else { return 0 };
        room.iter().zip(text_words(bytes)).for_each(|([cell], word)| cell.store(word, Relaxed));
        tables.set_used(Section::Text, end);
        self.texts.insert(bytes.to_vec(), start as u32);
        start as u32
    }

    /// A text that the program has chosen. Together those may take half of the room, and leave the rest to paths.
    pub fn name(&mut self, tables: &Tables, bytes: &[u8]) -> u32 {
        if !self.texts.contains_key(bytes) && !bytes.is_empty() {
            let words = self.name_words + text_words(bytes).count();
            if words > tables.text.len() / 2 {
                return 0;
            }
            self.name_words = words;
        }
        self.text(tables, bytes)
    }

    pub fn known(&self, bytes: &[u8]) -> Option<u32> {
        self.texts.get(bytes).copied()
    }

    /// The index of a site in the file, or 0 if there is no room.
    pub fn site(&mut self, tables: &Tables, Site(address): Site) -> u16 {
        if address == 0 || address & Site::LISTED != 0 {
            return address as u16;
        }
        let frame = LiveFrame::Code { address: address as usize, function: address as usize };
        self.called_site(tables, frame, 0, true).map_or(0, |Site(index)| index as u16)
    }

    /// The site at a frame whose caller is this one of the tree. `None` if it is new and cannot be added.
    pub fn called_site(&mut self, tables: &Tables, frame: LiveFrame, caller: u16, may_add: bool) -> Option<Site> {
        let [origin, place] = self.place(tables, frame);
        let record = [u64::from(caller) << CALLER_SHIFT | origin, place];
        let index = self.sites.get(&record).copied().or_else(|| {
            let index = may_add.then(|| tables.append(Section::Sites, &tables.sites, record))?? as u16;
            self.sites.insert(record, index);
            Some(index)
        });
        Some(Site(Site::LISTED | u64::from(index?)))
    }

    /// A site's `ORIGIN` and `PLACE` for a frame.
    pub fn place(&mut self, tables: &Tables, frame: LiveFrame) -> [u64; 2] {
        let address = match frame {
            LiveFrame::Code { address, .. } => address as u64,
            LiveFrame::Source { file, line, function } => {
                let (file, function) =
                    (self.text(tables, cut(file, MAX_TEXT)), self.text(tables, cut(function, MAX_NAME)));
                return if file == 0 { [0, 0] } else { [site::IS_SOURCE | u64::from(line), halves(function, file)] };
            }
        };
        let page = address.wrapping_sub(1) >> 12;
        let (module, bias) = self.pages.get(&page).copied().unwrap_or_else(|| {
            let found = locate(address)
                .and_then(|(module, offset)| Some((self.module(tables, module)?, address.wrapping_sub(offset))));
            *self.pages.entry(page).or_insert(found.unwrap_or_default())
        });
        [module as u64, address.wrapping_sub(bias)]
    }

    fn module(&mut self, tables: &Tables, Module { path, mut build_id }: Module) -> Option<usize> {
        // The loader has no name for the executable, and keeps a relative one as it was given.
        let path = if path.as_os_str().is_empty() { self.program.clone() } else { std::path::absolute(path).ok()? };
        let path = Some(path.as_os_str().as_bytes()).filter(|path| path.len() <= MAX_TEXT)?;
        let path = Some(self.text(tables, path)).filter(|text| *text != 0)?;
        build_id.truncate(MAX_NAME);
        let record = halves(self.text(tables, &build_id), path);
        self.modules.get(&record).copied().or_else(|| {
            let index = tables.append(Section::Modules, &tables.modules, [record])?;
            self.modules.insert(record, index);
            Some(index)
        })
    }

    pub fn communicator(&mut self, tables: &Tables, id: u64, name: &str, members: &[u32]) -> CommunicatorRef {
        let ranks = members.len() as u32;
        let reused = self.free_communicators.pop().map(usize::from);
        let entry = reused.or_else(|| tables.append(Section::Communicators, &tables.communicators, [])).unwrap_or(0);
        if entry != 0 {
            let members = self.members(tables, members);
            let name = self.name(tables, cut(name, MAX_NAME));
            let record = &tables.communicators[entry];
            record[communicator::RANKS].store(0, Relaxed);
            // The release stores keep this order, so that a kill never leaves one communicator's id with another's size.
            record[communicator::ID].store(id, Release);
            store(&record[communicator::TEXTS..], [halves(members, name), 0, 0]);
            for series in Series::ALL {
                record[communicator::last_sequence(series)].store(series.origin(), Relaxed);
            }
            record[communicator::RANKS].store(ranks.into(), Release);
        }
        let label = if entry <= LABELLED_COMMUNICATORS { entry as u16 } else { 0 };
        CommunicatorRef { id, ranks, entry: entry as u16, label }
    }

    fn members(&mut self, tables: &Tables, ranks: &[u32]) -> u32 {
        const MOST_RECENT: usize = 4;
        if let Some((_, text)) = self.recent_members.iter().find(|(known, _)| **known == *ranks) {
            return *text;
        }
        let text = self.name(tables, &pack_members(&Members::within(MAX_RUNS, ranks.iter().copied())));
        self.recent_members.truncate(MOST_RECENT - 1);
        self.recent_members.insert(0, (ranks.into(), text));
        text
    }

    pub fn rename(&mut self, tables: &Tables, which: CommunicatorRef, name: &str) {
        if let Some(record) = live_record(tables, which) {
            let (members, _) = split(record[communicator::TEXTS].load(Relaxed));
            let name = self.name(tables, cut(name, MAX_NAME));
            record[communicator::TEXTS].store(halves(members, name), Release);
        }
    }

    pub fn free(&mut self, tables: &Tables, which: CommunicatorRef) {
        if let Some(record) = live_record(tables, which) {
            record[communicator::FREED].store(1, Relaxed);
            if which.label == 0 {
                self.free_communicators.push(which.entry);
            }
        }
    }
}

fn live_record(tables: &Tables, which: CommunicatorRef) -> Option<&[AtomicU64; communicator::WORDS]> {
    let record = tables.communicators.get(usize::from(which.entry)).filter(|_| which.entry != 0)?;
    (record[communicator::ID].load(Relaxed) == which.id && record[communicator::FREED].load(Relaxed) == 0)
        .then_some(record)
}
