//! Reports the numbers near the top of a JSON text that arrives in pieces.
//!
//! serde_json pulls its input and cannot be suspended between chunks, so this follows just enough
//! of the grammar to know strings, nesting and member names. It validates nothing.

/// Numbers nested deeper than this are passed over.
pub(super) const MAX_DEPTH: usize = 3;

/// A member's name or a number's digits. One that is too long to matter reads as empty.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Key {
    bytes: [u8; 32],
    len: usize,
}

impl Key {
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }

    fn extend(&mut self, more: &[u8]) {
        let end = self.len.saturating_add(more.len());
        if let Some(room) = self.bytes.get_mut(self.len..end) {
            room.copy_from_slice(more);
        }
        self.len = end;
    }
}

#[derive(Debug, Default)]
pub(super) struct NumberScanner {
    state: State,
    /// The string or number being read, or the last string.
    token: Key,
    /// The current member at each level. It is empty inside an array.
    path: [Key; MAX_DEPTH],
    depth: usize,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Between,
    String,
    Escape,
    Number,
}

impl NumberScanner {
    pub fn feed(&mut self, mut json: &[u8], found: &mut impl FnMut(&[Key], u64)) {
        while let Some(&byte) = json.first() {
            let consumed = match self.state {
                State::Between => {
                    self.start_token(byte);
                    1
                }
                State::String => self.continue_string(json),
                State::Escape => {
                    self.state = State::String;
                    1
                }
                State::Number if matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-') => {
                    self.token.extend(&[byte]);
                    1
                }
                State::Number => {
                    self.end_number(found);
                    0
                }
            };
            json = &json[consumed..];
        }
    }

    fn start_token(&mut self, byte: u8) {
        match byte {
            b'"' => (self.state, self.token.len) = (State::String, 0),
            b':' => self.set_member(self.token),
            // An array around everything is a stream of answers, and no level of the path.
            b'[' if self.depth == 0 => {}
            b'{' | b'[' => {
                self.depth = self.depth.saturating_add(1);
                self.set_member(Key::default());
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b'0'..=b'9' | b'-' if self.depth <= MAX_DEPTH => {
                self.state = State::Number;
                self.token.len = 0;
                self.token.extend(&[byte]);
            }
            _ => {}
        }
    }

    fn set_member(&mut self, name: Key) {
        if let Some(member) = self.depth.checked_sub(1).and_then(|level| self.path.get_mut(level)) {
            *member = name;
        }
    }

    /// Returns how many bytes it took.
    fn continue_string(&mut self, json: &[u8]) -> usize {
        let Some(end) = memchr::memchr2(b'"', b'\\', json) else {
            self.token.extend(json);
            return json.len();
        };
        let is_escape = json[end] == b'\\';
        // The backslash is kept, so that a name with an escape equals no plain name.
        self.token.extend(&json[..end + usize::from(is_escape)]);
        self.state = if is_escape { State::Escape } else { State::Between };
        end + 1
    }

    fn end_number(&mut self, found: &mut impl FnMut(&[Key], u64)) {
        self.state = State::Between;
        // Numbers in arrays are skipped unparsed: an embedding has thousands.
        if let Some(path @ [.., member]) = self.path.get(..self.depth)
            && !member.as_bytes().is_empty()
            && let Some(number) =
                str::from_utf8(self.token.as_bytes()).ok().and_then(|text| text.parse::<f64>().ok())
            && number >= 0.0
        {
            found(path, number.ceil() as u64);
        }
    }
}
