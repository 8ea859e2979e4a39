//! Where every format's records end up: in the batch, or among the rejects.

use std::fmt;
use std::ops::Range;

use penstock_event::{Builder, EVENT_BYTES_MAX, EventError, SeriesKey};

use crate::body::Body;
use crate::clock::{Clock, DateEvidence};
use crate::csv::MarkEvidence;
use crate::rejects::{DEVICE, LIMIT, Place, Rejects, SYNTAX, TIME};
use crate::time::rfc3339;
use crate::{BodyError, Context, Decoded, Format, WriteParams};

/// After this many events, their size tells how much room the rest need.
pub(crate) const SAMPLE_EVENTS: usize = 8;
/// Bounds the waste where the first events mislead. Past it, growing costs little for each event.
const RESERVED_EVENTS_MAX: usize = 4096;
/// Names can take far more room in a batch than in a body: a long prefix or kind is sent once and stored with
/// each new field or series. They may take this much, and `NAME_BYTES_PER_BODY_BYTE` more.
const NAME_BYTES_FREE: usize = 16 << 20;
const NAME_BYTES_PER_BODY_BYTE: usize = 8;
/// A column with its first value, and its entries in the builder.
const COLUMN_BYTES: usize = 256;

/// The key that a body's records took something from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KeyUse {
    pub first: Option<String>,
    pub varies: bool,
}

impl KeyUse {
    #[inline]
    pub fn note(&mut self, key: &str) {
        match &self.first {
            Some(first) => self.varies |= !crate::find::is_same(first.as_bytes(), key.as_bytes()),
            None => self.first = Some(key.into()),
        }
    }
}

/// What reading a body showed about how it is written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub device_key: KeyUse,
    pub time_key: KeyUse,
    pub dates: DateEvidence,
    pub marks: MarkEvidence,
}

impl Findings {
    /// The parameters to read the body again with, if some of it was read wrongly for want of them.
    pub fn corrections(&self, params: &WriteParams) -> Result<Option<WriteParams>, BodyError> {
        let date_order = self.dates.proven().filter(|_| self.dates.has_ambiguous);
        let decimal = self.marks.correction()?;
        Ok((date_order.is_some() || decimal.is_some()).then(|| WriteParams {
            date_order: params.date_order.or(date_order),
            decimal: params.decimal.or(decimal),
            ..params.clone()
        }))
    }
}

pub(crate) struct Sink<'a> {
    pub params: &'a WriteParams,
    pub context: Context<'a>,
    pub clock: Clock<'a>,
    pub findings: Findings,
    /// Takes the values of the record in progress, before [`Sink::commit`].
    pub builder: Builder,
    /// The record in progress.
    pub place: Place,
    body: &'a Body<'a>,
    key: SeriesKey,
    rejects: Rejects,
    other_device: Option<String>,
    untimed: usize,
    column_bytes: usize,
    name_bytes_max: usize,
}

impl<'a> Sink<'a> {
    pub fn new(body: &'a Body<'a>, params: &'a WriteParams, context: &Context<'a>) -> Self {
        let is_other = |device: &String| context.device.is_some_and(|own| own != device);
        Self {
            params,
            context: *context,
            clock: Clock::new(params),
            findings: Findings::default(),
            builder: Builder::for_single_events(),
            place: Place::default(),
            body,
            key: SeriesKey::default(),
            rejects: Rejects::default(),
            other_device: params.device.clone().filter(is_other),
            untimed: 0,
            column_bytes: 0,
            name_bytes_max: NAME_BYTES_FREE + NAME_BYTES_PER_BODY_BYTE * body.bytes.len(),
        }
    }

    /// The device that the request gives for all its records.
    #[inline]
    pub fn given_device(&self) -> Option<&'a str> {
        self.params.device.as_deref().or(self.context.device)
    }

    /// The device of a record that names this one.
    #[inline]
    pub fn device_for<'r>(&mut self, named: &'r str) -> &'r str
    where
        'a: 'r,
    {
        if self.context.device.is_some_and(|own| own != named) && self.other_device.is_none() {
            self.other_device = Some(crate::rejects::clip(named, penstock_event::NAME_BYTES_MAX).into());
        }
        self.given_device().unwrap_or(named)
    }

    /// Adds the record in progress or rejects it. With no `time`, it takes the arrival time.
    #[inline]
    pub fn commit(&mut self, device: &str, kind: &str, tags: &mut [(&str, &str)], time: Option<i64>) {
        if self.body.is_damaged_at(&self.place.span) {
            return self.reject(
                SYNTAX,
                None,
                format_args!("the record is not valid UTF-8; send it as UTF-8"),
            );
        }
        if let Some(time) = time.filter(|&time| !self.context.allowed.contains(time)) {
            return self.reject_time(device, time);
        }
        let series = match self.key.build(device, kind, tags) {
            Ok(series) => series,
            Err(error) => return self.reject_event(device, &error),
        };
        let column_count = self.builder.batch().columns().len();
        let arrival = self.context.now.saturating_add(self.untimed as i64);
        if let Err(error) = self.builder.commit(series, time.unwrap_or(arrival)) {
            // The builder keeps the names of a refused event.
            self.column_bytes += EVENT_BYTES_MAX;
            return self.reject_event(device, &error);
        }
        self.untimed += usize::from(time.is_none());
        if self.builder.batch().len() == SAMPLE_EVENTS {
            let expected = self.body.text.len() / self.place.span.end.max(1) * SAMPLE_EVENTS;
            self.builder.reserve((expected + expected / 8).min(RESERVED_EVENTS_MAX));
        }
        for column in &self.builder.batch().columns()[column_count..] {
            self.column_bytes += COLUMN_BYTES + 2 * column.name.len();
        }
    }

    /// Call before giving the builder a record's values. Rejects the record if there is no room for it.
    #[inline]
    pub fn admits(&mut self, device: &str) -> bool {
        let has_room = self.has_room();
        if !has_room {
            let message = "the request has too many different field names and series for its size";
            self.reject(LIMIT, Some(device), format_args!("{message}; send fewer records at a time"));
        }
        has_room
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.column_bytes + self.builder.batch().series_keys().joined().len() <= self.name_bytes_max
    }

    /// Whether [`Sink::commit`] would take a record whose series and values are sound.
    #[inline]
    pub fn has_no_objection(&self, span: &Range<usize>, time: i64) -> bool {
        self.context.allowed.contains(time) && !self.body.is_damaged_at(span)
    }

    /// `message` is only formatted if the reject is kept.
    #[cold]
    pub fn reject(&mut self, reason: &'static str, device: Option<&str>, message: fmt::Arguments) {
        self.builder.discard();
        let device = self.given_device().or(device);
        self.rejects.add(&self.body.text, &self.place, reason, device, message);
    }

    #[cold]
    fn reject_event(&mut self, device: &str, error: &EventError) {
        let reason = match error {
            EventError::EmptyName(_) if device.is_empty() => DEVICE,
            EventError::EmptyName(_) | EventError::Nul | EventError::RepeatedTag(_) => SYNTAX,
            _ => LIMIT,
        };
        self.reject(reason, Some(device), format_args!("{error}"));
    }

    #[cold]
    fn reject_time(&mut self, device: &str, time: i64) {
        let allowed = self.context.allowed;
        let (fault, bound) = match time < allowed.first {
            true => ("older than the retention, which starts at", allowed.first),
            false => ("too far in the future: max_future allows up to", allowed.last),
        };
        let message = fmt::from_fn(|f| {
            let (time, bound) = (rfc3339(time), rfc3339(bound));
            write!(f, "the time {time} is {fault} {bound}; check the device's clock, precision and tz")
        });
        self.reject(TIME, Some(device), format_args!("{message}"));
    }

    pub fn finish(mut self, format: Format) -> Decoded {
        Decoded {
            spills: self.builder.take_spills(),
            batch: self.builder.finish(),
            rejected: self.rejects.count,
            rejects: self.rejects.kept,
            other_device: self.other_device,
            format,
            untimed: self.untimed,
            findings: Findings { dates: self.clock.evidence, ..self.findings },
        }
    }
}
