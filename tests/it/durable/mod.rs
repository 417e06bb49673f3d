//! Durable topics, their groups and their clients.

mod commands;
mod consumer;
mod library;
mod producer;
