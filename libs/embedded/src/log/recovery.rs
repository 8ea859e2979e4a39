//! Rebuilds the index from the files. Cuts a torn tail, and refuses to go on past damage that hides records.

use std::path::Path;

use penstock_backend::{RECORD_BYTES_MAX, Result};

use super::index::{Index, Location, SegmentUsage};
use super::segment::{self, FRAME_HEADER_BYTES, FrameHeader, Place, SEGMENT_HEADER_BYTES, Salt};
use super::state::{State, StateFiles};
use crate::disk::{Disk, DiskFile, Doing};
use crate::envelope::damaged;

/// Holds hundreds of small frames, yet skips most of a large one.
const WINDOW_BYTES: usize = 32 * 1024;
/// Stands for a record whose frame has not been found yet: a copied one comes after its successors.
const UNSEEN: Location = Location { segment: 0, position: 0, length: 0 };

pub fn recover(disk: &dyn Disk, folder: &Path) -> Result<(Index, StateFiles)> {
    disk.create_folder(folder).doing("create", folder)?;
    let names = disk.list(folder).doing("list", folder)?;
    let mut numbers: Vec<u64> = names.iter().filter_map(|name| segment::number(name)).collect();
    numbers.sort_unstable();
    let (mut state_files, state) = StateFiles::open(disk, folder, !numbers.is_empty())?;

    let mut index = Index { synced: state.synced, ..Index::default() };
    index.adopt(&state);
    for &number in &numbers {
        // A segment is synced whole before the next is begun.
        let is_synced = Some(&number) != numbers.last() || number < state.synced.segment;
        let synced_bytes = match is_synced {
            true => u32::MAX,
            false if number == state.synced.segment => state.synced.position,
            false => 0,
        };
        recover_segment(disk, folder, number, synced_bytes, &mut index)?;
    }
    count_live_bytes(&mut index, &state, folder)?;
    disk.sync_folder(folder).doing("sync", folder)?;
    state_files.save(&index.to_state())?;
    Ok((index, state_files))
}

fn recover_segment(
    disk: &dyn Disk,
    folder: &Path,
    number: u64,
    mut synced_bytes: u32,
    index: &mut Index,
) -> Result<()> {
    let path = &segment::path(folder, number);
    let file = disk.open(path).doing("open", path)?;
    let length = u32::try_from(file.length().doing("read", path)?).map_err(|_| damaged(path, "too long"))?;
    let start = file.read_start(WINDOW_BYTES).doing("read", path)?;
    let Some(salt) = Salt::from_segment_header(&start, path)? else {
        if synced_bytes > 0 || length as usize > SEGMENT_HEADER_BYTES {
            return Err(damaged(path, "its header fails its checksum"));
        }
        return disk.remove(path).doing("remove", path);
    };

    let mut scan = Scan { file: &*file, path, length, salt, window: start, window_start: 0 };
    let mut position = SEGMENT_HEADER_BYTES as u32;
    while position < length {
        let header = scan.whole_frame(position)?;
        if position >= synced_bytes && !scan.is_sound(position, header.as_ref())? {
            let Some(group_start) = scan.group_after(position)? else { break };
            synced_bytes = group_start;
        }
        // A damaged payload keeps its place, and is reported when it is read.
        let header = header.ok_or_else(|| damaged(path, format_args!("no frame at byte {position}")))?;
        note(index, &header, Location { segment: number, position, length: header.frame_bytes() });
        position += header.frame_bytes();
    }

    if position < length {
        let rest = scan.bytes(position, FRAME_HEADER_BYTES.min((length - position) as usize))?;
        let is_padding = rest.is_some_and(|rest| rest.iter().all(|&byte| byte == 0));
        if !is_padding {
            tracing::warn!(path = %path.display(), position, "cutting a write that a crash left unfinished");
        }
        file.truncate(position.into()).doing("truncate", path)?;
    }
    if synced_bytes != u32::MAX {
        // A killed process leaves whole frames that were never synced, and they are about to be readable.
        file.sync().doing("sync", path)?;
    }
    index.segments.insert(number, SegmentUsage { file_bytes: position.into(), live_bytes: 0, sealed: true });
    index.synced = index.synced.max(Place { segment: number, position });
    Ok(())
}

fn note(index: &mut Index, header: &FrameHeader, location: Location) {
    let topic = index.topics.get_mut(&header.partition.namespace);
    let topic = topic.filter(|topic| topic.created_at <= location.place());
    let partition = topic.and_then(|topic| topic.partitions.get_mut(usize::from(header.partition.number)));
    let Some(partition) = partition else { return };
    let Some(slot) = header.offset.0.checked_sub(partition.start) else { return };
    partition.locations.resize(partition.locations.len().max(slot as usize + 1), UNSEEN);
    partition.locations[slot as usize] = location;
}

fn count_live_bytes(index: &mut Index, state: &State, folder: &Path) -> Result<()> {
    let mut segments = std::mem::take(&mut index.segments);
    for (id, partition) in index.partitions() {
        let seen = partition.locations.iter().take_while(|location| **location != UNSEEN);
        let seen_end = partition.start + seen.count() as u64;
        let saved_end = state.topics[&id.namespace].kept[usize::from(id.number)].end;
        if seen_end < saved_end.max(partition.end()) {
            return Err(damaged(
                folder,
                format_args!("no segment holds record {seen_end} of partition {id}"),
            ));
        }
        for location in &partition.locations {
            segments.entry(location.segment).or_default().live_bytes += u64::from(location.length);
        }
    }
    index.segments = segments;
    Ok(())
}

struct Scan<'a> {
    file: &'a dyn DiskFile,
    path: &'a Path,
    length: u32,
    salt: Salt,
    window: Vec<u8>,
    window_start: usize,
}

impl Scan<'_> {
    /// `None` past the end of the file.
    fn bytes(&mut self, position: u32, count: usize) -> Result<Option<&[u8]>> {
        let (position, length) = (position as usize, self.length as usize);
        if position + count > length {
            return Ok(None);
        }
        if position < self.window_start || position + count > self.window_start + self.window.len() {
            self.window.resize(count.max(WINDOW_BYTES).min(length - position), 0);
            self.window_start = position;
            self.file.read(position as u64, &mut self.window).doing("read", self.path)?;
        }
        Ok(Some(&self.window[position - self.window_start..][..count]))
    }

    /// The header here, if it is intact and its payload lies within the file.
    fn whole_frame(&mut self, position: u32) -> Result<Option<FrameHeader>> {
        let (salt, room) = (self.salt, self.length - position);
        let bytes = self.bytes(position, FRAME_HEADER_BYTES)?;
        let header = bytes.filter(|bytes| FrameHeader::is_intact(bytes, salt)).map(FrameHeader::decode);
        Ok(header.filter(|header| {
            header.payload_bytes as usize <= RECORD_BYTES_MAX && header.frame_bytes() <= room
        }))
    }

    fn is_sound(&mut self, position: u32, header: Option<&FrameHeader>) -> Result<bool> {
        let Some(header) = header else { return Ok(false) };
        let frame = self.bytes(position, header.frame_bytes() as usize)?;
        Ok(frame.is_some_and(|frame| header.matches(&frame[FRAME_HEADER_BYTES..])))
    }

    /// The start of a write that began after `flaw`, which proves that the flawed bytes were once synced.
    fn group_after(&mut self, flaw: u32) -> Result<Option<u32>> {
        let salt = self.salt;
        for position in flaw + 1..self.length {
            let Some(bytes) = self.bytes(position, FRAME_HEADER_BYTES)? else { break };
            let group_start = FrameHeader::decode(bytes).group_start;
            if (flaw + 1..=position).contains(&group_start) && FrameHeader::is_intact(bytes, salt) {
                return Ok(Some(group_start));
            }
        }
        Ok(None)
    }
}
