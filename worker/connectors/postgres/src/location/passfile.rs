//! Passwords from `.pgpass`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The password of the first line that matches the host, port, database and user.
pub fn look_up(file: &Path, wanted: [&str; 4]) -> Option<String> {
    if file.metadata().ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!("{} is ignored, because other users can open it: chmod 600 it", file.display());
        return None;
    }
    find(&String::from_utf8_lossy(&std::fs::read(file).ok()?), wanted)
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
        for part in wanted {
            line = match line.strip_prefix("*:") {
                Some(rest) => rest,
                None => Some(first_field(line)).filter(|(field, _)| field == part)?.1?,
            };
        }
        Some(first_field(line).0)
    })
}

/// The unescaped text up to the first colon, and what follows that colon.
fn first_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(char) = chars.next() {
        match char {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            _ => field.push(char),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_wins() {
        let text = "#*:*:*:*:no\nh:1:d:short\nh:1:d:u\n\\:\\:1:*:d:u:a\\:b\\\\\r\n\\*:*:*:*:star\n*:1:*:u:second\n*:*:*:u:last";
        assert_eq!(find(text, ["::1", "1", "d", "u"]).unwrap(), "a:b\\");
        assert_eq!(find(text, ["h", "1", "d", "u"]).unwrap(), "second");
        assert_eq!(find(text, ["h", "2", "d", "u"]).unwrap(), "last");
        assert_eq!(find(text, ["h", "1", "d", "other"]), None);
    }
}
