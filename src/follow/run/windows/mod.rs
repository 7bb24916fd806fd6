//! The agent's job object, which holds every process that it starts.
//!
//! The system ends them all when the job's last handle closes, so none outlives the run, even if
//! this process is killed.

use std::any::Any;
use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;

use process_wrap::std::{CommandWrap, JobObject, JobObjectChild, JobObjectHandle, KillOnDrop};

use super::exit::{Exit, Fate, GRACE};
use super::launch::Launch;
use super::output;
use crate::follow::Error;
use crate::follow::stream::Message;

/// The exit code of the processes that we end.
const ENDED: u32 = 1;

pub struct Agent {
    job: Arc<JobObjectHandle>,
    fate: Arc<Fate>,
}

impl Agent {
    /// Starts the agent, and the threads that handle its signals, its end and its stdout.
    pub fn start(launch: Launch<'_>, _notice: &mut impl FnMut(Error)) -> io::Result<Self> {
        let (sender, presses) = mpsc::channel();
        if launch.forwards_signals {
            ctrlc::set_handler(move || _ = sender.send(())).map_err(io::Error::other)?;
        }
        let stdout = File::from(io::stdout().as_handle().try_clone_to_owned()?);
        // npm installs an agent as a `.cmd` file, and `Command` looks only for `.exe`.
        let program = which::which(launch.program)
            .map_err(|_| io::Error::new(io::ErrorKind::NotFound, "no such program was found"))?;
        let mut command = CommandWrap::with_new(program, |command| {
            command.args(launch.arguments).stdout(Stdio::piped());
        });
        let mut child = command.wrap(KillOnDrop).wrap(JobObject).spawn()?;
        let in_job = (&*child as &dyn Any).downcast_ref::<JobObjectChild>();
        let job = in_job.ok_or_else(|| io::Error::other("it got no job object"))?.job_handle();
        let agent = Self { job: Arc::new(job.clone()), fate: Arc::default() };

        let (job, fate) = (Arc::downgrade(&agent.job), agent.fate.clone());
        thread::spawn(move || {
            // The console has told the agent too. A `.cmd` file may then ask whether to go on.
            if presses.recv().is_ok() {
                fate.is_told_to_stop.store(true, Ordering::SeqCst);
                thread::sleep(GRACE);
                job.upgrade().map(|job| job.terminate(ENDED));
            }
        });
        let (pipe, fate, sender) =
            (child.stdout().take(), agent.fate.clone(), launch.relay.clone());
        thread::spawn(move || {
            // The wrapper's own `wait` would wait for the whole job.
            let code = child.inner_mut().wait().ok().and_then(|status| status.code());
            fate.exit.get_or_init(|| code.map_or(Exit::Unknown, Exit::Code));
            sender.send(Message::Wake);
        });
        output::start(pipe, stdout, launch.capture, agent.fate.clone(), launch.relay);
        Ok(agent)
    }

    /// How the agent's own process ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        self.fate.exit.get().copied()
    }

    /// Whether Ctrl-C or a budget has asked it to end.
    pub fn was_told_to_stop(&self) -> bool {
        self.fate.is_told_to_stop.load(Ordering::SeqCst)
    }

    /// Ends all its processes, since Ctrl-C would go to everything on the console. Returns how
    /// many are outside its job.
    pub fn interrupt(&self) -> usize {
        self.kill();
        self.strays()
    }

    pub fn kill(&self) {
        self.fate.is_told_to_stop.store(true, Ordering::SeqCst);
        // If this fails, closing the job ends them.
        let _ = self.job.terminate(ENDED);
    }

    /// No process can leave the job.
    pub fn strays(&self) -> usize {
        0
    }

    /// The others end with the run, which ends with the agent's own.
    pub fn has_processes(&self) -> bool {
        self.exit().is_none()
    }
}

/// No process ends by a signal here.
pub fn signal_name(number: i32) -> String {
    format!("SIG{number}")
}
