//! The addon: the library's `embed` module, for the JavaScript in `lib/`.
//!
//! Short calls return their result. Long ones return `{ promise, job }`, and run on a thread of
//! their own, so that a follower's wait takes no thread from libuv's small pool.

#![deny(unsafe_code)]

use std::path::PathBuf;

use napi::bindgen_prelude::{Buffer, Object, ToNapiValue};
use napi::{Env, Result};
use napi_derive::napi;
use truetally::embed::{self, Cancel, Error, Job};

/// The message is the error as JSON, of which the JavaScript makes a `TruetallyError`.
fn throw(error: Error) -> napi::Error {
    napi::Error::from_reason(serde_json::to_string(&error).unwrap_or(error.message))
}

fn call<T>(work: impl FnOnce() -> std::result::Result<T, Error>) -> Result<T> {
    embed::catching(work).map_err(throw)
}

fn start<'env, T: ToNapiValue + Send + 'static>(
    env: &'env Env,
    work: impl FnOnce(&Cancel) -> std::result::Result<T, Error> + Send + 'static,
) -> Result<Object<'env>> {
    let (deferred, promise) = env.create_deferred()?;
    let job = Job::start(work, |result| deferred.resolve(|_| result.map_err(throw)));
    let mut started = Object::new(env)?;
    started.set("promise", promise)?;
    started.set("job", Running(job))?;
    Ok(started)
}

fn to_paths(paths: Vec<String>) -> Vec<PathBuf> {
    paths.into_iter().map(Into::into).collect()
}

#[napi]
pub struct Running(Job);

#[napi]
impl Running {
    #[napi]
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

#[napi]
pub fn sum(env: &Env, paths: Vec<String>, options: String) -> Result<Object<'_>> {
    start(env, move |cancel| embed::sum(to_paths(paths), &options, cancel))
}

#[napi]
pub fn steps(envelope: &[u8]) -> Result<String> {
    call(|| embed::steps(envelope))
}

#[napi]
pub fn follow(env: &Env, paths: Vec<String>, options: String) -> Result<Object<'_>> {
    start(env, move |_| embed::Following::start(to_paths(paths), &options).map(Following))
}

#[napi]
pub struct Reconciler(embed::Reconciler);

#[napi]
impl Reconciler {
    #[napi(constructor)]
    pub fn new(options: String) -> Result<Self> {
        call(|| embed::Reconciler::new(&options)).map(Self)
    }

    #[napi]
    pub fn feed(&self, source: String, data: &[u8]) -> Result<()> {
        call(|| self.0.feed(&source, data))
    }

    #[napi]
    pub fn end(&self, source: String) -> Result<()> {
        call(|| self.0.end(&source))
    }

    #[napi]
    pub fn totals(&self) -> Result<String> {
        call(|| self.0.totals())
    }

    #[napi]
    pub fn read<'env>(&self, env: &'env Env, paths: Vec<String>) -> Result<Object<'env>> {
        let reconciler = self.0.clone();
        start(env, move |cancel| reconciler.read(to_paths(paths), cancel))
    }

    #[napi]
    pub fn merge<'env>(&self, env: &'env Env, saved: &[u8]) -> Result<Object<'env>> {
        // JavaScript may change its own bytes while the other thread reads.
        let (reconciler, saved) = (self.0.clone(), saved.to_vec());
        start(env, move |_| reconciler.merge(&saved))
    }

    #[napi]
    pub fn summary<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let reconciler = self.0.clone();
        start(env, move |_| reconciler.summary())
    }

    #[napi]
    pub fn save<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let reconciler = self.0.clone();
        start(env, move |_| reconciler.save().map(Buffer::from))
    }
}

#[napi]
pub struct Following(embed::Following);

#[napi]
impl Following {
    #[napi]
    pub fn next<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let following = self.0.clone();
        start(env, move |cancel| following.next(cancel))
    }

    #[napi]
    pub fn finish<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let following = self.0.clone();
        start(env, move |_| following.finish())
    }
}
