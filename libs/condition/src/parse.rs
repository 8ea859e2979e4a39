//! Text to a tree. One word of lookahead decides every choice, so an error is reported where it is.

use std::fmt;

use sha2::{Digest, Sha256};
use winnow::Parser;
use winnow::combinator::{alt, opt};
use winnow::error::EmptyError;
use winnow::token::{any, take_till, take_while};

use crate::Number;
use crate::tree::{Expression, Literal, Name, Test};

/// Bounds the work for each row: about 500 comparisons.
const TEXT_BYTES_MAX: usize = 4096;
/// Of parentheses and `not`. Bounds the stack.
const DEPTH_MAX: usize = 32;
/// How much of the text from the fault on an error quotes.
const QUOTED_CHARS: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// In characters, from 1.
    pub column: usize,
    near: String,
    problem: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.near.as_str() {
            "" => write!(f, "at column {} (the end): {}", self.column, self.problem),
            near => write!(f, "at column {} ({near:?}): {}", self.column, self.problem),
        }
    }
}

impl std::error::Error for ParseError {}

/// The text from the fault on, and what is wrong there.
type Parsed<'a, T> = Result<T, (&'a str, String)>;

pub(crate) fn parse(text: &str) -> Result<Expression, ParseError> {
    whole(text).map_err(|(rest, problem)| ParseError {
        column: text[..text.len() - rest.len()].chars().count() + 1,
        near: rest.chars().take(QUOTED_CHARS).collect(),
        problem,
    })
}

fn whole(mut text: &str) -> Parsed<'_, Expression> {
    if text.len() > TEXT_BYTES_MAX {
        let excess = &text[text.floor_char_boundary(TEXT_BYTES_MAX)..];
        return fault(excess, format!("a condition is at most {TEXT_BYTES_MAX} bytes long"));
    }
    let expression = disjunction(&mut text, 0)?;
    if text.trim_start().is_empty() { Ok(expression) } else { fault(text, "expected 'and', 'or' or the end") }
}

fn fault<T>(rest: &str, problem: impl Into<String>) -> Parsed<'_, T> {
    Err((rest.trim_start(), problem.into()))
}

/// Skips blanks, and takes nothing more unless `parser` succeeds.
fn token<'a, T>(input: &mut &'a str, parser: impl Parser<&'a str, T, EmptyError>) -> Option<T> {
    *input = input.trim_start();
    opt(parser).parse_next(input).ok().flatten()
}

fn word<'a>(input: &mut &'a str) -> Result<&'a str, EmptyError> {
    take_while(1.., |letter: char| letter.is_alphanumeric() || "_.-+".contains(letter)).parse_next(input)
}

fn keyword(input: &mut &str, wanted: &str) -> bool {
    token(input, word.verify(|found: &str| found.eq_ignore_ascii_case(wanted))).is_some()
}

fn disjunction<'a>(input: &mut &'a str, depth: usize) -> Parsed<'a, Expression> {
    let conjunction = |input: &mut &'a str| {
        separated(input, |input| operand(input, depth), |input| keyword(input, "and")).map(Expression::All)
    };
    separated(input, conjunction, |input| keyword(input, "or")).map(Expression::Any)
}

fn separated<'a, T>(
    input: &mut &'a str,
    item: impl Fn(&mut &'a str) -> Parsed<'a, T>,
    separator: impl Fn(&mut &'a str) -> bool,
) -> Parsed<'a, Vec<T>> {
    let mut items = vec![item(input)?];
    while separator(input) {
        items.push(item(input)?);
    }
    Ok(items)
}

fn close<'a>(input: &mut &'a str) -> Parsed<'a, ()> {
    token(input, ')').map_or_else(|| fault(input, "expected ')'"), |_| Ok(()))
}

fn operand<'a>(input: &mut &'a str, depth: usize) -> Parsed<'a, Expression> {
    if depth > DEPTH_MAX {
        return fault(input, format!("a condition nests at most {DEPTH_MAX} deep"));
    }
    if keyword(input, "not") {
        return operand(input, depth + 1).map(Expression::negated);
    }
    if token(input, '(').is_none() {
        return comparison(input);
    }
    let inner = disjunction(input, depth + 1)?;
    close(input).map(|()| inner)
}

fn comparison<'a>(input: &mut &'a str) -> Parsed<'a, Expression> {
    let name = name(input)?;
    let (test, is_negated) = match token(input, alt(("<=", ">=", "!=", "<>", "==", "=", "<", ">"))) {
        Some("<") => (Test::Below(limit(input)?), false),
        Some(">=") => (Test::Below(limit(input)?), true),
        Some(">") => (Test::Above(limit(input)?), false),
        Some("<=") => (Test::Above(limit(input)?), true),
        Some(operator) => (Test::IsOneOf(vec![literal(input)?]), !operator.starts_with('=')),
        None => {
            let is_negated = keyword(input, "not");
            (worded_test(input)?, is_negated)
        }
    };
    let expression = Expression::Test(name, test);
    Ok(if is_negated { expression.negated() } else { expression })
}

fn worded_test<'a>(input: &mut &'a str) -> Parsed<'a, Test> {
    if keyword(input, "exists") {
        return Ok(Test::Exists);
    }
    if !keyword(input, "in") {
        return fault(input, "expected =, !=, <, <=, >, >=, 'in' or 'exists'");
    }
    if token(input, '(').is_none() {
        return fault(input, "expected a list such as (1, 2)");
    }
    let literals = separated(input, literal, |input| token(input, ',').is_some())?;
    close(input).map(|()| Test::IsOneOf(literals))
}

fn name<'a>(input: &mut &'a str) -> Parsed<'a, Name> {
    let prefix = token(input, alt(("tags.", "values.")));
    let start = *input;
    let is_reserved = |found: &str| ["and", "or"].iter().any(|other| other.eq_ignore_ascii_case(found));
    let is_name = |found: &str| prefix.is_some() || !is_reserved(found) && Number::parse(found).is_none();
    let name = match token(input, word.verify(is_name)) {
        Some("device") if prefix.is_none() => return Ok(Name::Device),
        Some("kind") if prefix.is_none() => return Ok(Name::Kind),
        Some("time") if prefix.is_none() => {
            return fault(start, "times are chosen with from and to; a field of this name is values.time");
        }
        Some(plain) => plain.to_owned(),
        None if input.starts_with('`') => quoted(input, '`')?,
        None => return fault(input, "expected a name; put one with odd characters in `backticks`"),
    };
    Ok(match prefix {
        Some("tags.") => Name::Tag(name),
        Some(_) => Name::Field(name),
        None => Name::Either(name),
    })
}

fn limit<'a>(input: &mut &'a str) -> Parsed<'a, Number> {
    match token(input, word.verify_map(Number::parse)) {
        Some(number) => Ok(number.preferring_float()),
        None => fault(input, "expected a number; other values take only =, != and 'in'"),
    }
}

fn literal<'a>(input: &mut &'a str) -> Parsed<'a, Literal> {
    if let Ok(number) = limit(input) {
        return Ok(Literal::Number(number));
    }
    if let Some(flag) = token(input, word.verify_map(|found| found.to_ascii_lowercase().parse().ok())) {
        return Ok(Literal::Bool(flag));
    }
    let Some(quote) = input.chars().next().filter(|first| matches!(first, '"' | '\'')) else {
        return fault(input, "expected a number, true, false or a text in \"quotes\"");
    };
    let text = quoted(input, quote)?;
    Ok(Literal::Text { hash: hex::encode(Sha256::digest(&text)), text })
}

/// `input` starts with `quote`.
fn quoted<'a>(input: &mut &'a str, quote: char) -> Parsed<'a, String> {
    let (start, mut text) = (*input, String::new());
    *input = &input[1..];
    loop {
        let stretch: Result<_, EmptyError> = (take_till(0.., [quote, '\\']), any).parse_next(input);
        let Ok((plain, end)) = stretch else { return fault(start, "this quote is not closed") };
        text.push_str(plain);
        if end == quote {
            return Ok(text);
        }
        let escaped: Result<char, EmptyError> = any.parse_next(&mut { *input });
        text.push(match escaped {
            Ok('n') => '\n',
            Ok('r') => '\r',
            Ok('t') => '\t',
            Ok(letter @ ('\\' | '"' | '\'' | '`')) => letter,
            _ => return fault(input, "after a backslash, expected n, r, t, a quote or another backslash"),
        });
        *input = &input[1..];
    }
}
