//! Durable topics, their groups and their clients.

mod commands;
mod consumer;
mod files;
mod library;
mod producer;
