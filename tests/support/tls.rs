//! HTTPS for the scripted model. As the `HTTPS_PROXY` it plays the hosted providers, at their real addresses.
//!
//! The certificate is self-signed for 127.0.0.1 and those hosts. Only a test's `SSL_CERT_FILE` trusts it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::State;

pub const CERTIFICATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tls/test-certificate.pem");
const HANDSHAKE: u8 = 0x16;

static CONFIG: LazyLock<Arc<ServerConfig>> = LazyLock::new(|| {
    let certificate = CertificateDer::from_pem_file(CERTIFICATE).unwrap();
    let key = PrivateKeyDer::from_pem_slice(include_bytes!("../fixtures/tls/test-key.pem")).unwrap();
    #[allow(deprecated, reason = "ring is the only provider that the product builds")]
    Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap())
});

/// Serves HTTP, HTTPS or a tunnel, whichever the client begins.
pub fn serve(state: &State, mut stream: TcpStream) -> io::Result<()> {
    let mut first = [0];
    stream.set_nodelay(true)?;
    stream.peek(&mut first)?;
    match first {
        [b'C'] => {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            head.take_while(|line| !line.is_empty()).for_each(drop);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        }
        [HANDSHAKE] => {}
        _ => return state.serve(stream),
    }
    state.serve(StreamOwned::new(ServerConnection::new(CONFIG.clone()).unwrap(), stream))
}
