"""Party servers, clients, certificates and stores."""
