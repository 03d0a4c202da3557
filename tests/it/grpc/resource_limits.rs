//! The server under the operating system's limits on files, memory and core dumps.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use nirmatch::client::BearerInterceptor;
use nirmatch::pb;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tonic::Code;

use crate::support::http_client::http_get_over;
use crate::support::requests::*;
use crate::support::server::{Server, command_with_clean_env, wait_until};

const MIB: usize = 1 << 20;
/// Turns a hang into a failure.
const FLOOD_TIMEOUT: Duration = Duration::from_secs(120);

#[tokio::test]
async fn one_address_cannot_exhaust_low_open_file_limit() {
    const OPEN_FILE_LIMIT: u64 = 1024;
    nirmatch::resources::raise_open_file_limit();
    for setting in ["auto", "100000"] {
        let builder = Server::builder().env("NIRMATCH_CONNECTIONS", setting);
        let server = builder.rlimit(libc::RLIMIT_NOFILE, OPEN_FILE_LIMIT).start().await;
        let connect_after_flood = async {
            let mut held_sockets = Vec::new();
            for _ in 0..OPEN_FILE_LIMIT + 50 {
                held_sockets.push(TcpStream::connect(server.read_address()).await.unwrap());
            }
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
            let other_address = socket.connect(server.read_address().parse().unwrap()).await;
            let (status, _) = http_get_over(other_address.unwrap(), "/livez", &[]).await.unwrap();
            assert_eq!(status, 200);
            enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
        };
        timeout(FLOOD_TIMEOUT, connect_after_flood).await.unwrap();
        assert!(!server.read_log().contains("cannot accept"));
    }
}

async fn create_match_key(server: &Server) -> String {
    let request = pb::CreateKeyRequest {
        name: "door".into(),
        role: pb::Role::Match.into(),
        ..Default::default()
    };
    server.client().create_key(request).await.unwrap().into_inner().secret
}

/// Reads a response's header and returns its status code.
async fn read_status(socket: &mut TcpStream) -> u16 {
    let mut header = Vec::new();
    while !header.ends_with(b"\r\n\r\n") {
        header.push(socket.read_u8().await.unwrap());
    }
    str::from_utf8(&header[9..12]).unwrap().parse().unwrap()
}

/// Sends all but the last byte of `body`, or returns `None` if the server has no memory for it.
async fn hold_upload(server: &Server, key: &str, body: &[u8]) -> Option<TcpStream> {
    let mut socket = TcpStream::connect(server.read_address()).await.unwrap();
    let header = format!(
        "POST /v1/collections/default/identify HTTP/1.1\r\nhost: localhost\r\n\
         authorization: Bearer {key}\r\nexpect: 100-continue\r\n\
         content-type: multipart/form-data; boundary=b\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    socket.write_all(header.as_bytes()).await.unwrap();
    match read_status(&mut socket).await {
        429 => return None,
        status => assert_eq!(status, 100),
    }
    socket.write_all(&body[..body.len() - 1]).await.unwrap();
    Some(socket)
}

#[tokio::test]
async fn held_uploads_do_not_abort_server_limited_to_512_mib() {
    let server = Server::builder().rlimit(libc::RLIMIT_DATA, 512 << 20).start().await;
    let key = create_match_key(&server).await;
    let image = pad_image(build_blank_image(), 31 * MIB);
    let part_header = b"--b\r\ncontent-disposition: form-data; name=\"images\"\r\n\r\n";
    let part = [part_header, &*image.data, b"\r\n"].concat();
    let body = [&part, &part, &b"--b--"[..]].concat();

    let mut uploads = Vec::new();
    for _ in 0..14 {
        uploads.extend(hold_upload(&server, &key, &body).await);
    }
    assert!((1..14).contains(&uploads.len()), "{} held", uploads.len());
    for mut socket in uploads {
        socket.write_all(b"-").await.unwrap();
        assert_eq!(read_status(&mut socket).await, 200);
    }

    let client = BearerInterceptor::new(&key).unwrap().into_client(server.channel());
    let identify = async |_| client.clone().identify(build_identify_request([image.clone()])).await;
    let results = join_all((0..14).map(identify)).await;
    assert!(results.iter().any(Result::is_ok));
    for result in results.into_iter().filter(Result::is_err) {
        assert_status_code(result, Code::ResourceExhausted);
    }
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
}

#[tokio::test]
async fn large_frame_buffer_stays_reserved_until_stream_ends() {
    let server = Server::builder().env("NIRMATCH_REQUEST_MEMORY_MIB", "64").start().await;
    let (sender, frames) = open_request_stream();
    for (time_ms, image) in
        (0..).zip([pad_image(build_blank_image(), 30 * MIB), build_blank_image()])
    {
        let image = Some(image);
        sender.send(pb::WatchRequest { image, time_ms, ..Default::default() }).unwrap();
    }
    let mut responses = server.client().watch(frames).await.unwrap().into_inner();
    for _ in 0..2 {
        responses.message().await.unwrap().unwrap();
    }
    let request = build_identify_request(vec![pad_image(build_blank_image(), 20 * MIB); 2]);
    let identify = async || server.client().identify(request.clone()).await;
    assert_status_code(identify().await, Code::ResourceExhausted);

    drop((sender, responses));
    wait_until("the memory to be released", async || identify().await.ok()).await;
}

#[tokio::test]
async fn every_binary_disables_core_dumps() {
    for program in [
        env!("CARGO_BIN_EXE_nirmatch"),
        #[cfg(feature = "train")]
        env!("CARGO_BIN_EXE_nirmatch-train"),
    ] {
        let mut child =
            command_with_clean_env(program).arg("--help").stdout(Stdio::null()).spawn().unwrap();
        // A process keeps its entry in /proc until it is reaped.
        let read_entry = |name| fs::read_to_string(format!("/proc/{}/{name}", child.id())).unwrap();
        wait_until("the process to exit", async || {
            read_entry("status").contains("zombie").then_some(())
        })
        .await;
        let limits = read_entry("limits");
        child.wait().unwrap();
        let values = limits.split_once("Max core file size").unwrap().1.split_whitespace();
        assert_eq!(values.take(2).collect::<Vec<_>>(), ["0", "0"], "{program}");
    }
}

#[tokio::test]
async fn image_exceeding_decode_memory_is_rejected() {
    let server = Server::builder().rlimit(libc::RLIMIT_DATA, 512 << 20).start().await;
    let mut file = std::io::Cursor::new(Vec::new());
    let pixels = ::image::GrayImage::new(10_000, 10_000);
    pixels.write_to(&mut file, ::image::ImageFormat::Png).unwrap();
    let result =
        server.client().identify(build_identify_request([build_image(file.into_inner())])).await;
    assert!(assert_status_code(result, Code::InvalidArgument).message().contains("128 MiB"));
}
