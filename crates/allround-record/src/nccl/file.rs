//! Adds the NCCL section of a file to its [`Recording`].

use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::format::{Section, communicator, header};
use crate::nccl::Operation;
use crate::nccl::read::Decoder;
use crate::read::{Problem, ReadError, Reader};
use crate::{CallSite, Communicator, Recording};

/// Enough to find the call at which the ranks parted ways.
const ALWAYS_READ: u64 = 512;

impl Recording {
    /// The whole log of a recording of NCCL, with each operation's channels.
    pub fn read_nccl_log(path: &Path) -> Result<Vec<Operation>, ReadError> {
        let read = |reader: Reader| reader.decode(|decoder| reader.log(decoder, usize::MAX, true));
        Reader::open(path).and_then(read).map_err(|problem| ReadError { path: path.to_owned(), problem })
    }
}

impl Reader {
    fn decode<T>(&self, action: impl FnOnce(&Decoder) -> Result<T, Problem>) -> Result<T, Problem> {
        let words = |offset: usize, words: &mut [u64]| {
            let mut bytes = vec![0; 8 * words.len()];
            self.file.read_exact_at(&mut bytes, 8 * (Section::Nccl.offset(&self.header) + offset) as u64)?;
            words.iter_mut().zip(bytes.as_chunks().0).for_each(|(word, bytes)| *word = u64::from_le_bytes(*bytes));
            Ok(())
        };
        match self.used(Section::Nccl) {
            0 => Err(Problem::Empty),
            used => action(&Decoder::new(&words, used)?.ok_or(Problem::Corrupt("the NCCL section is damaged"))?),
        }
    }

    fn log(&self, decoder: &Decoder, limit: usize, channels: bool) -> Result<Vec<Operation>, Problem> {
        let end = self.header[header::EVENTS];
        let entries = decoder.log(end.saturating_sub(ALWAYS_READ.max(limit as u64))..end, channels)?;
        Ok(entries.into_iter().filter_map(|(_, operation)| operation).collect())
    }

    pub(crate) fn add_nccl(
        &self,
        recording: &mut Recording,
        records: &[[u64; communicator::WORDS]],
        limit: usize,
    ) -> Result<(), Problem> {
        let entries = (0..records.len()).filter(|entry| records[*entry][communicator::RANKS] != 0);
        let communicators: Vec<(usize, Communicator)> = entries.zip(recording.communicators.iter().cloned()).collect();
        let (rows, detail) = self.decode(|decoder| {
            let (rows, mut detail) = decoder.totals(records)?;
            detail.communicators = decoder.memberships(&communicators)?;
            detail.log = self.log(decoder, limit, false)?;
            Ok((rows, detail))
        })?;
        (recording.rows, recording.nccl) = (rows, Some(Box::new(detail)));
        // In format 1 the sites only held the levels of the sample.
        while recording.sites.pop_if(|site| *site == CallSite::Code { module: None, address: 0 }).is_some() {}
        let Recording { rows, samples, sites, nccl, .. } = recording;
        let operations = nccl.iter_mut().flat_map(|detail| detail.open.iter_mut().chain(&mut detail.log));
        let named = rows.iter_mut().map(|it| &mut it.site).chain(samples.iter_mut().map(|it| &mut it.site));
        named.chain(operations.map(|it| &mut it.site)).for_each(|site| *site = site.filter(|it| *it < sites.len()));
        Ok(())
    }
}
