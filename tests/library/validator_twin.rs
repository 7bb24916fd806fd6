//! What the validator must agree with: a plain twin, and the parser. The fuzzer runs this too.

use truetally::internals::{Parser, Validator, Value};

/// The validator's language, read a byte at a time.
struct Twin<'a> {
    rest: &'a [u8],
    longest_number: usize,
}

impl Twin<'_> {
    fn accepts(text: &[u8], longest_number: usize) -> bool {
        let mut twin = Twin { rest: text, longest_number };
        text.starts_with(b"{")
            && twin.value(0)
            && twin.rest.is_empty()
            && str::from_utf8(text).is_ok()
    }

    fn take(&mut self, word: &str) -> bool {
        self.rest.strip_prefix(word.as_bytes()).inspect(|rest| self.rest = rest).is_some()
    }

    fn take_if(&mut self, fits: impl Fn(&u8) -> bool) -> bool {
        self.rest.first().is_some_and(fits) && self.rest.split_off_first().is_some()
    }

    fn value(&mut self, depth: usize) -> bool {
        if self.take("{") {
            let member = |it: &mut Self| it.string(false) && it.take(":") && it.value(depth + 1);
            depth < 31 && self.list("}", member)
        } else if self.take("[") {
            depth < 31 && self.list("]", |it| it.value(depth + 1))
        } else if self.rest.starts_with(b"\"") {
            self.string(true)
        } else {
            self.take("null") || self.take("true") || self.take("false") || self.number()
        }
    }

    fn list(&mut self, closer: &str, item: impl Fn(&mut Self) -> bool) -> bool {
        if self.take(closer) {
            return true;
        }
        while item(self) {
            if !self.take(",") {
                return self.take(closer);
            }
        }
        false
    }

    fn string(&mut self, may_escape: bool) -> bool {
        let mut is_valid = self.take("\"");
        while is_valid && !self.take("\"") {
            is_valid = if self.take(r"\u") {
                may_escape && (0..4).all(|_| self.take_if(u8::is_ascii_hexdigit))
            } else if self.take(r"\") {
                may_escape && self.take_if(|byte| br#""\/bfnrt"#.contains(byte))
            } else {
                self.take_if(|&byte| byte >= b' ')
            };
        }
        is_valid
    }

    fn digits(&mut self) -> bool {
        std::iter::from_fn(|| self.take_if(u8::is_ascii_digit).then_some(())).count() > 0
    }

    fn number(&mut self) -> bool {
        let before = self.rest.len();
        self.take("-");
        (self.take("0") || self.digits())
            && (!self.take(".") || self.digits())
            && before - self.rest.len() <= self.longest_number
    }
}

const QUESTIONS: [fn(Value<'_>) -> String; 6] = [
    |value| format!("{:?}", (value.exists(), value.is_nothing(), value.bool())),
    |value| format!("{:?}", (value.is_object(), value.is_array())),
    |value| format!("{:?}", value.str()),
    |value| format!("{:?}", value.number()),
    |value| format!("{:?}", ["a", "a\"", "\\/", "{\"a"].map(|start| value.starts_with(start))),
    |value| format!("{:?}", (value.members().count(), value.elements().count())),
];

/// Adds the path of each member, and paths that have a member's key at another depth or in part.
fn add_paths(value: Value<'_>, above: &[String], paths: &mut Vec<Vec<String>>) {
    for (key, member) in value.members() {
        let path = [above, &[key.to_owned()]].concat();
        paths.push([above, &[key.chars().skip(1).collect()]].concat());
        paths.extend([path[1..].to_vec(), [&["a".to_owned()], &path[1..]].concat(), path.clone()]);
        add_paths(member, &path, paths);
    }
}

/// Checks `text` with vectors of each width, and returns whether it is in the validator's language.
pub fn check(text: &[u8]) -> bool {
    // Whatever follows the text must not matter.
    let padded = [text, &br#"}]"\u0,"#.repeat(10)[text.len() % 7..]].concat();
    let (mut paths, mut answers) = (vec![Vec::new()], Vec::new());
    let ask = |question: fn(Value<'_>) -> String, path: &[String], root: Value<'_>| {
        question(path.iter().fold(root, |value, key| value.get(key)))
    };
    let parsed = Parser::default().parse(&mut padded.clone(), text.len(), |root| {
        add_paths(root, &[], &mut paths);
        paths.truncate(60);
        answers.extend(paths.iter().map(|path| QUESTIONS.map(|it| ask(it, path, root))));
    });
    // A number is too long if it fills a block, which depends on where it starts.
    let (must, may) = (Twin::accepts(text, 63), Twin::accepts(text, 126));
    let has_few_keys = text.iter().filter(|&&byte| byte == b':').count() < 1024;
    let shown = text.escape_ascii();
    for mut validator in Validator::of_each_width() {
        if validator.read(&padded, text.len(), |_| ()).is_none() {
            assert!(!(must && has_few_keys), "refused {shown}");
            continue;
        }
        assert!(may && parsed.is_some(), "accepted {shown}");
        for (path, expected) in paths.iter().zip(&answers) {
            for (nth, question) in QUESTIONS.into_iter().enumerate() {
                let answer = validator.read(&padded, text.len(), |root| ask(question, path, root));
                let is_right = answer.map_or(nth > 1, |answer| answer == expected[nth]);
                assert!(is_right, "question {nth} about {path:?} in {shown}");
            }
        }
    }
    must
}
