"""What one trial needs: test data, guarded memory, and checks of the output."""
