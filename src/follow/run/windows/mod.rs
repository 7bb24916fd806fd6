//! Runs the agent in a job object, on Windows. The job holds every process that the agent starts.
//!
//! The system ends all those processes when the job's last handle closes. So none outlives the run,
//! even if this process is killed.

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

use super::exit::{AgentStatus, Exit, GRACE_PERIOD};
use super::launch::Launch;
use super::output;
use crate::follow::Error;
use crate::follow::stream::Message;

/// The exit code of the processes that we end.
const TERMINATED_EXIT_CODE: u32 = 1;

pub struct Agent {
    job: Arc<JobObjectHandle>,
    status: Arc<AgentStatus>,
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
            command
                .args(launch.arguments)
                .envs(launch.variables.iter().cloned())
                .stdout(if launch.has_terminal { Stdio::inherit() } else { Stdio::piped() });
        });
        let mut child = command.wrap(KillOnDrop).wrap(JobObject).spawn()?;
        let in_job = (&*child as &dyn Any).downcast_ref::<JobObjectChild>();
        let job = in_job.ok_or_else(|| io::Error::other("it got no job object"))?.job_handle();
        let agent = Self { job: Arc::new(job.clone()), status: Arc::default() };

        let job = Arc::downgrade(&agent.job);
        let status = agent.status.clone();
        thread::spawn(move || {
            // The console has sent Ctrl-C to the agent too. A `.cmd` file may then wait for an
            // answer to "Terminate batch job?", so the job is ended after the grace period.
            if presses.recv().is_ok() {
                status.is_told_to_stop.store(true, Ordering::SeqCst);
                thread::sleep(GRACE_PERIOD);
                if let Some(job) = job.upgrade() {
                    let _ = job.terminate(TERMINATED_EXIT_CODE);
                }
            }
        });
        let pipe = child.stdout().take();
        let status = agent.status.clone();
        let sender = launch.relay.clone();
        thread::spawn(move || {
            // The wrapper's own `wait` would wait for the whole job.
            let code = child.inner_mut().wait().ok().and_then(|status| status.code());
            status.exit.get_or_init(|| code.map_or(Exit::Unknown, Exit::Code));
            sender.send(Message::Wake);
        });
        output::start(pipe, stdout, launch.capture, agent.status.clone(), launch.relay);
        Ok(agent)
    }

    /// How the agent's own process ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        self.status.exit.get().copied()
    }

    /// Whether Ctrl-C or a budget has asked the agent to end.
    pub fn was_told_to_stop(&self) -> bool {
        self.status.is_told_to_stop.load(Ordering::SeqCst)
    }

    /// Ends all the agent's processes at once, since Ctrl-C would go to everything on the console.
    /// Returns how many are outside its job.
    pub fn interrupt(&self) -> usize {
        self.kill();
        self.strays()
    }

    pub fn kill(&self) {
        self.status.is_told_to_stop.store(true, Ordering::SeqCst);
        // If this call fails, the processes still end when the job is closed.
        let _ = self.job.terminate(TERMINATED_EXIT_CODE);
    }

    /// How many of the agent's processes are outside its job. Windows lets none leave.
    pub fn strays(&self) -> usize {
        0
    }

    /// The system's processes, of which Windows shows us none.
    pub fn processes(&self) -> Vec<super::process::Process> {
        Vec::new()
    }

    /// Whether the agent's own process is running. Its other processes end when the job is closed.
    pub fn has_processes(&self) -> bool {
        self.exit().is_none()
    }
}

/// The name of a signal. No process ends by a signal on Windows, so a number is enough.
pub fn signal_name(number: i32) -> String {
    format!("SIG{number}")
}
