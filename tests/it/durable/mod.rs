//! Durable topics, their groups and their clients.

mod commands;
mod consumer;
mod files;
mod http;
mod library;
mod members;
mod producer;
mod protocol;
mod rest;
