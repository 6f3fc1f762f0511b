//! What is written once and then referred to: texts, modules, sites and communicators.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::mapping::store;
use super::modules::locate;
use super::tables::Tables;
use crate::format::{
    MAX_NAME, MAX_RUNS, MAX_TEXT, Section, communicator, cut, halves, pack_members, site, split, text_words,
};
use crate::{CommunicatorRef, Members, Module, Site};

/// The first communicators keep their records for good, so that rows can name them. Later ones share the rest.
pub(super) const LABELLED_COMMUNICATORS: usize = 512;

#[derive(Default)]
pub(super) struct Catalog {
    pub program: PathBuf,
    texts: BTreeMap<Vec<u8>, u32>,
    /// The words taken by communicators' names and members, which must leave room for paths.
    communicator_words: usize,
    modules: BTreeMap<u64, usize>,
    addresses: BTreeMap<u64, u16>,
    sources: BTreeMap<(u64, u32), u16>,
    free_communicators: Vec<u16>,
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

    /// The index of a site in the file, or 0 if there is no room.
    pub fn site(&mut self, tables: &Tables, Site(address): Site) -> u16 {
        if address == 0 || address & Site::LISTED != 0 {
            return address as u16;
        }
        if let Some(known) = self.addresses.get(&address) {
            return *known;
        }
        let (module, place) = locate(address)
            .and_then(|(module, offset)| Some((self.module(tables, module)?, offset)))
            .unwrap_or((0, address));
        let index = tables.append(Section::Sites, &tables.sites, [module as u64, place]).unwrap_or(0) as u16;
        self.addresses.insert(address, index);
        index
    }

    pub fn source_site(&mut self, tables: &Tables, file: &str, line: u32, function: &str) -> Site {
        let file = self.text(tables, cut(file, MAX_TEXT));
        if file == 0 {
            return Site::UNKNOWN;
        }
        let place = halves(self.text(tables, cut(function, MAX_NAME)), file);
        let index = self.sources.get(&(place, line)).copied().or_else(|| {
            let index = tables.append(Section::Sites, &tables.sites, [site::IS_SOURCE | u64::from(line), place])?;
            self.sources.insert((place, line), index as u16);
            Some(index as u16)
        });
        index.map_or(Site::UNKNOWN, |index| Site(Site::LISTED | u64::from(index)))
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

    pub fn communicator(
        &mut self,
        tables: &Tables,
        id: u64,
        name: &str,
        members: impl ExactSizeIterator<Item = u32>,
    ) -> CommunicatorRef {
        let ranks = members.len() as u32;
        let members = &Members::within(MAX_RUNS, members);
        let reused = self.free_communicators.pop().map(usize::from);
        let entry = reused.or_else(|| tables.append(Section::Communicators, &tables.communicators, [])).unwrap_or(0);
        if entry != 0 {
            let members = self.communicator_text(tables, &pack_members(members));
            let name = self.communicator_text(tables, cut(name, MAX_NAME));
            let record = &tables.communicators[entry];
            record[communicator::RANKS].store(0, Relaxed);
            // The release stores keep this order, so that a kill never leaves one communicator's id with another's size.
            record[communicator::ID].store(id, Release);
            store(&record[communicator::TEXTS..], [halves(members, name), 0, 0]);
            record[communicator::RANKS].store(ranks.into(), Release);
        }
        let label = if entry <= LABELLED_COMMUNICATORS { entry as u16 } else { 0 };
        CommunicatorRef { id, ranks, entry: entry as u16, label }
    }

    pub fn rename(&mut self, tables: &Tables, which: CommunicatorRef, name: &str) {
        if let Some(record) = live_record(tables, which) {
            let (members, _) = split(record[communicator::TEXTS].load(Relaxed));
            let name = self.communicator_text(tables, cut(name, MAX_NAME));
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

    fn communicator_text(&mut self, tables: &Tables, bytes: &[u8]) -> u32 {
        if !self.texts.contains_key(bytes) && !bytes.is_empty() {
            let words = self.communicator_words + text_words(bytes).count();
            if words > tables.text.len() / 2 {
                return 0;
            }
            self.communicator_words = words;
        }
        self.text(tables, bytes)
    }
}

fn live_record(tables: &Tables, which: CommunicatorRef) -> Option<&[AtomicU64; communicator::WORDS]> {
    let record = tables.communicators.get(usize::from(which.entry)).filter(|_| which.entry != 0)?;
    (record[communicator::ID].load(Relaxed) == which.id && record[communicator::FREED].load(Relaxed) == 0)
        .then_some(record)
}
