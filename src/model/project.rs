//! The name of a thread's project, which must never hold a credential.

use fluent_uri::Iri;

use super::Id;

/// The name of a folder that is known only by the SHA-256 of its path, in hexadecimal.
pub(crate) fn hashed_folder(hash: &str) -> Option<Id> {
    let start = hash.get(..12).filter(|start| start.bytes().all(|byte| byte.is_ascii_hexdigit()));
    Some(format!("folder-{}", start?).into())
}

/// A git remote without its user, password, query or fragment.
///
/// `None` if it cannot be told where a credential would end, as when a password has a bare `/` or
/// `#`. The caller then falls back on the thread's folder.
pub(crate) fn without_credentials(remote: &str) -> Option<Id> {
    // The command of a remote helper, as in `ext::sshpass -p SECRET`, can hold anything.
    if remote.starts_with("ext::") {
        return None;
    }
    let has_host =
        remote.starts_with("//") || remote.split_once('@').is_some_and(|(_, it)| it.contains(':'));
    let is_local =
        (remote.starts_with(['/', '.', '~', '\\']) || remote.get(1..3) == Some(":\\")) && !has_host;
    if is_local || !remote.contains(['@', '?', '#', ';']) {
        return Some(remote.into());
    }
    if remote.contains("://") {
        return of_url(remote)
            .map(|(scheme, host, path)| format!("{scheme}://{host}{path}").into());
    }
    // git's short form, `USER@HOST:PATH`. The user `git` is no secret, and is how people know it.
    let at = remote.rmatch_indices('@').map(|(at, _)| at).find(|&at| remote[at..].contains(':'))?;
    let (user, (host, path)) = (&remote[..at], remote[at + 1..].split_once(':')?);
    let url = format!("ssh://{host}/{path}");
    let (_, host, path) = of_url(&url)?;
    let user = if user == "git" { "git@" } else { "" };
    Some(format!("{user}{host}:{}", &path[1..]).into())
}

/// The scheme, the host with its port, and the path.
fn of_url(text: &str) -> Option<(&str, &str, &str)> {
    let url = Iri::parse(text).ok()?;
    let (authority, path) = (url.authority()?, url.path().as_str());
    // In `https://user:12/34@host/repo` the password reads as a port and a path. So after the host
    // an `@` may only come before the version of a repository, as in `/team/repo@v2`.
    let has_version = path.rsplit_once('@').is_some_and(|(_, version)| {
        let number = version.strip_prefix('v').unwrap_or_default();
        number.split('.').all(|part| part.parse::<u32>().is_ok())
    });
    let after_host = text.split_once(authority.as_str())?.1;
    if after_host.matches('@').count() > usize::from(has_version) {
        return None;
    }
    Some((url.scheme().as_str(), authority.as_str().rsplit('@').next()?, path.split(';').next()?))
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn a_remote_keeps_its_host_and_path() {
        for (remote, project) in [
            ("https://example.com/team/repo.git", "https://example.com/team/repo.git"),
            (
                "https://me:SECRET@example.com:8443/team/repo?key=SECRET",
                "https://example.com:8443/team/repo",
            ),
            ("https://example.com/team/repo@v2", "https://example.com/team/repo@v2"),
            ("https://SECRET@example.com/team/repo@v2", "https://example.com/team/repo@v2"),
            ("git@example.com:team/repo.git", "git@example.com:team/repo.git"),
            ("user:SECRET@host:repo", "host:repo"),
            ("user:SE@CRET@host:team/repo@v2", "host:team/repo@v2"),
            ("/srv/git/me@work/repo", "/srv/git/me@work/repo"),
        ] {
            assert_eq!(without_credentials(remote).as_deref(), Some(project));
        }
    }

    #[test]
    fn no_spelling_of_a_credential_is_kept() {
        let secrets = [
            "SECRET",
            "12/SECRET",
            "12/a/SECRET",
            "SECRET/SECRET",
            "SECRET@SECRET",
            "12#SECRET",
            "12?SECRET",
            "SECRET:SECRET",
            "SECRET SECRET",
            "SECRET%40",
        ];
        let remotes = [
            "https://*@host/repo",
            "https://*@host",
            "//user:*@host/repo",
            ".*@host:repo",
            "/*@host:repo",
            "ext::sshpass -p * ssh host %S repo",
            "https://user:*@host/team/repo",
            "https://user:*@host",
            "ssh://user:*@host:22/repo",
            "helper::https://user:*@host/repo",
            "user:*@host:repo",
            "*@host:repo",
            "user:*@host/repo",
            "https://host/repo?token=*",
            "https://host/repo#*",
            "host:repo?token=*",
        ];
        for (remote, secret) in
            remotes.iter().flat_map(|remote| secrets.map(|secret| (remote, secret)))
        {
            let remote = remote.replace('*', secret);
            assert!(
                !without_credentials(&remote).unwrap_or_default().contains("SECRET"),
                "{remote}"
            );
        }
    }
}
