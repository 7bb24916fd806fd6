//! Finds strays: the agent's processes that have left its process group, as `setsid` makes them do.
//! A signal to the group misses them.
//!
//! Strays are found in Linux's `/proc`, by their ancestry or by a variable in their environment. On
//! other systems none is found.

use std::collections::HashSet;
use std::fs;

use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid};

/// What is needed to recognise one agent's processes.
#[derive(Clone)]
pub struct Strays {
    /// The agent's process, which leads its group.
    pub agent: Pid,
    /// The watchdog shell, which is a child of this process but does not belong to the agent.
    pub watchdog: Option<Pid>,
    /// The name of a variable that only this agent was given.
    pub mark: String,
    /// Orphans become children of this process, and all its children belong to the run.
    pub are_adopted: bool,
}

struct Process {
    id: Pid,
    parent: Pid,
    group: Pid,
    /// The process is a zombie.
    has_ended: bool,
}

/// Asks for orphans to become children of this process. Returns whether they will.
#[cfg(target_os = "linux")]
pub fn adopt_orphans() -> bool {
    // A shell that ends with `exec truetally` leaves its own children to us. They would be mistaken
    // for the agent's orphans, so nothing is adopted then.
    let own = getpid();
    let is_alone = processes().iter().all(|process| process.parent != own);
    is_alone && nix::sys::prctl::set_child_subreaper(true).is_ok()
}

#[cfg(not(target_os = "linux"))]
pub fn adopt_orphans() -> bool {
    false
}

impl Strays {
    /// The agent's running processes that are outside its group.
    pub fn find(&self) -> Vec<Pid> {
        let (all, family) = self.census();
        let strays = all.iter().filter(|it| family.contains(&it.id) && it.group != self.agent);
        strays.map(|process| process.id).collect()
    }

    /// Every running process, with whether it is the agent's.
    pub fn all(&self) -> impl Iterator<Item = (Pid, bool)> {
        let (all, family) = self.census();
        all.into_iter().map(move |process| (process.id, family.contains(&process.id)))
    }

    /// The running processes, and the ids of the agent's among them.
    fn census(&self) -> (Vec<Process>, HashSet<Pid>) {
        let mut all = processes();
        all.retain(|process| !process.has_ended);
        let is_known =
            |it: &&Process| it.group == self.agent || self.is_adopted(it) || self.is_marked(it.id);
        let mut family: HashSet<_> = all.iter().filter(is_known).map(|it| it.id).collect();
        while let Some(child) =
            all.iter().find(|it| family.contains(&it.parent) && !family.contains(&it.id))
        {
            family.insert(child.id);
        }
        (all, family)
    }

    /// Reaps the adopted processes that have ended, as `init` would have.
    pub fn reap(&self) {
        if self.are_adopted {
            for orphan in processes().iter().filter(|it| it.has_ended && self.is_adopted(it)) {
                let _ = waitpid(orphan.id, Some(WaitPidFlag::WNOHANG));
            }
        }
    }

    fn is_adopted(&self, process: &Process) -> bool {
        let is_own_child = process.id == self.agent || Some(process.id) == self.watchdog;
        self.are_adopted && process.parent == getpid() && !is_own_child
    }

    fn is_marked(&self, id: Pid) -> bool {
        let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(self.mark.as_bytes()))
    }
}

/// Every process in `/proc`.
fn processes() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The program's name comes first, in brackets, and may itself contain spaces and brackets.
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let has_ended = fields.next()? == "Z";
        let mut next_id = || fields.next()?.parse().ok().map(Pid::from_raw);
        Some(Process { id, parent: next_id()?, group: next_id()?, has_ended })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}
